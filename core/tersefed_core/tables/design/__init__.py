"""From the schema to numbers. Each `Term` makes features of one column, and `Design` lines them up.

A model's point is a matrix with one column for each output: a row of weights for each feature, and
then a row for each intercept.
"""
