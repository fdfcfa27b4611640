"""From a file, as people save it, to columns that hold what the file says.

`formats` opens a file as a `Source`: `delimited` text and workbooks through `header` and `grid`,
and Parquet, statistical packages and data frames as they are typed. A source gives `Cells`, which
keep each text as it is written. `table` finds a job's columns and applies its codebook. Only
`quantities` and `levels` then say what a text means. LIBSVM files have no names, and go their own
way.
"""
