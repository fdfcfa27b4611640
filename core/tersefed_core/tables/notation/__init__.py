"""R's notation for models and subsets, as text and trees. Nothing here sees a row.

`syntax` parses a text, `functions` lists what it may call, `model` expands a formula into its
terms, `keys` turns a formula's special parts into a job's keys, and `conditions` finds the ways in
which an expression divides the rows.
"""
