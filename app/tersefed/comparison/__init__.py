"""Several methods, codecs and steps on one job.

compare.py makes the variants, runs a trial of each for each seed, here or on a Dask cluster, and
ranks them (standings.py). outcome.py is the result, and report.py its page.
"""
