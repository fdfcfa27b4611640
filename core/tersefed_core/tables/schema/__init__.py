"""From each site's cells to one `Schema`: the columns, their levels and their pooled moments.

At a site, `kinds` settles each column by its content, `sample` picks the rows, and `profile` is
what the site says by name. At the coordinator, `negotiation` leads the exchanges: it joins the
profiles with `columns` and `target`, stops where `codings` finds one thing written in two ways,
sums the `moments`, and has `describe` put the outcome into words.
"""
