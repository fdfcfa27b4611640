"""Models of the pooled rows, by code that shares nothing with the product."""

from collections import Counter

import numpy as np
from sklearn.linear_model import LogisticRegression


def design(sites, numbers, categories=(), standard=True, references=False):
    """The pooled matrix under the documented rules, and its columns' names."""
    rows, columns = [row for site in sites for row in site], {}
    for name in numbers:
        own = np.array([float(row[name]) for row in rows if row[name]])
        mean = own.mean()
        deviation = np.sqrt(((own - mean) ** 2).sum() / len(rows))
        values = np.array([float(row[name] or mean) for row in rows])
        columns[name] = (values - mean) / deviation if standard else values
    for name in categories:
        counts = Counter(row[name] for row in rows)
        known = {level for level, count in counts.items() if count >= 5}
        levels = [
            "(missing)" if not row[name] else row[name] if row[name] in known else "(other)"
            for row in rows
        ]
        names, codes = np.unique(levels, return_inverse=True)
        for code, level in enumerate(names):
            if not (references and level == min(known - {""})):
                columns[f"{name}={level}"] = codes == code
    return np.column_stack(list(columns.values())).astype(float), list(columns)


def pooled_chances(matrix, labels, strength=1.0):
    model = LogisticRegression(C=strength, solver="newton-cholesky", tol=1e-12, max_iter=200)
    return model.fit(matrix, labels).predict_proba(matrix)


def worst_site_chances(matrix, labels, homes, penalty=0.1):
    """The worst-site model by SciPy: for given weights the best p is a projection."""
    from scipy.optimize import brentq, minimize
    from scipy.sparse import csr_array
    from scipy.special import logsumexp, softmax

    classes, targets = np.unique(labels, return_inverse=True)
    matrix, sizes = csr_array(matrix), np.bincount(homes)
    free, rows = 1 if len(classes) == 2 else len(classes), np.arange(len(targets))

    def scores(flat):
        own = matrix @ flat[free:].reshape(-1, free) + flat[:free]
        return np.column_stack([np.zeros(len(own)), own]) if free == 1 else own

    def objective(flat):
        own = scores(flat)
        totals = logsumexp(own, axis=1)
        losses = np.bincount(homes, totals - own[rows, targets]) / sizes
        wishes = losses / penalty
        cut = brentq(
            lambda cut: np.maximum(wishes - cut, 0).sum() - 1,
            wishes.min() - 1.1,
            wishes.max(),
            xtol=1e-15,
        )
        p = np.maximum(wishes - cut, 0)
        slopes = np.exp(own - totals[:, None])
        slopes[rows, targets] -= 1
        slopes = (slopes * (p / sizes)[homes, None])[:, -free:]
        weights, l2 = flat[free:], 1 / len(targets)
        value = (
            p @ losses - penalty / 2 * np.sum((p - 1 / len(p)) ** 2) + l2 / 2 * weights @ weights
        )
        return value, np.append(slopes.sum(axis=0), (matrix.T @ slopes).ravel() + l2 * weights)

    options = {"maxiter": 20_000, "maxfun": 30_000, "maxcor": 100, "ftol": 0, "gtol": 1e-9}
    start = np.zeros((matrix.shape[1] + 1) * free)
    best = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    assert np.linalg.norm(best.jac) < 1e-6
    return softmax(scores(best.x), axis=1)
