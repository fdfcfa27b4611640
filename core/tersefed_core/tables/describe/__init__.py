"""kind = "describe": a paper's Table 1.

spec.py has the keys, and set_up.py settles how each column is described. sums.py holds both halves
of the queries, withholding.py decides what a result may show, and comparisons.py and fisher.py have
the tests. figures.py puts those together, and table_one.py words them.
"""
