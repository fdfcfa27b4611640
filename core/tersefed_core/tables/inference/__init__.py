"""Which terms the data can estimate, the exact unpenalised fit, and its standard errors.

Each is a dialogue of sums, with a site's half beside the coordinator's. `estimability` decides
from the rows alone which terms are collinear. `newton` takes the solver's point to the exact
optimum, by the sites' `likelihood`. `wald` turns its last Hessian into errors, and finds the terms
that separate the classes.
"""
