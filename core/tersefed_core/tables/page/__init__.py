"""report.html: a result on tables as one page, for those who will write the paper."""
