"""Cross-validation, the lasso and the elastic net.

The sites deal their rows to folds (folds.py). A fit leaves one fold out, or none, and has its own
penalty. Many fits take their Newton steps in the same round trips (newton.py), from the sites' sums
(derivatives.py, oracle.py). path.py chooses a penalty, and assessment.py judges the predictions.
"""
