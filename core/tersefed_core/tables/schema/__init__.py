"""From each site's cells to one `Schema`: the columns, their levels and their pooled moments.

At a site, `kinds` settles each column by its content, `sample` picks the rows in fixed `blocks`,
and `profile` is what the site says by name. `negotiation` leads the exchanges, which are all sums:
the `survey`, the `census` of `records` through a `lookup` table, the `counts` and the `moments`. It
joins them with `columns`, `indices` and `target`, leaves out what `screening` finds unusable, stops
where `codings` finds one thing written in two ways, and gives a `description` with `notes`.
"""
