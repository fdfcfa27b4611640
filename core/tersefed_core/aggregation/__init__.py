"""How the sites' replies become totals.

A reply has named fields, and each field has a reduction (fields.py), which is a sum unless there
is a reason. A `ReplyLayout` (replies.py) says where each field lies in a message. At a site, the
gate weighs the fields and writes them by that layout. At the coordinator, an `Aggregator`
(aggregator.py) checks each reply against it and adds it in. Rounds, set-up queries and reports
all take this one path.

Under masks, the fields become linear terms (terms.py), and a `MaskedSum` (masked_sum.py) adds them
unseen. A `Gauge` (gauge.py) chooses the bits of each term that are kept, and reads the totals.
"""
