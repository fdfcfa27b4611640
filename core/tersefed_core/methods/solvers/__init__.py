"""Solvers that reach the exact answer by evaluating the pooled operator at points of their choice.

A solver is plain serial mathematics over a gradient oracle (oracle.py), which hides the sites and
the coding. Two independent parts plug into the oracle: the sites' Hessians (hessians.py), and the
weights of the worst-site loss (worst_site.py).

    lbfgs.py                 for a loss. inverse_hessian.py is its history, and newton.py decides
                             when to start that from the sites' Hessians (whitened.py)
    mixed_extragradient.py   for a game or constraints, with Anderson acceleration (anderson.py)
    extragradient.py, descent_ascent.py   the textbook methods, as baselines
"""
