"""Differential privacy, for one row added or removed. See docs/researcher/private-training.md.

settings.py    a job's [privacy] section
accountant.py  the noise that a sum needs for its part of an ε
noise.py       secret draws: the discrete Gaussian, and Poisson samples
clipped.py     a sum to which no row adds more than 1, and its noisy integers
budget.py      what a site has spent, on disk
errors.py      which errors may leave a site

A site's curator (site/curator.py) joins them, and methods/private/ holds the methods.
"""
