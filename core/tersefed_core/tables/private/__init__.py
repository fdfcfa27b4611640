"""Tables under differential privacy. All that the sites agree on comes from the job's codebook.

study.py      the job's columns, and the jobs that are refused
lines.py      a file's cells, found so that no row changes how another is read
values.py     a cell as a number or a level, which never fails
rows.py       a site's rows, and the clipped sums over them
agreement.py  the coordinator's side, and the model file
"""
