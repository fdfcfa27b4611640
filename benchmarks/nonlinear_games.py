"""Two convex-concave games whose operators are not affine. No constant was chosen on them."""

import numpy as np
from scipy.special import expit, log_softmax
from sklearn.datasets import load_digits

import tersefed
from tersefed import Block, Simplex


class Coupled(tersefed.Task):
    """min over x, max over y of f(x) + xᵀA y − g(y), where f and g are logistic losses."""

    SIDE, ROWS = 100, 200

    def __init__(self, site):
        side, shared = self.SIDE, np.random.default_rng(site.seed)
        own = np.random.default_rng([site.seed, 1 + site.index])
        self.blocks = {"x": Block(side), "y": Block(side, maximise=True)}
        self.coupling = (shared.normal(size=(side, side)) + own.normal(size=(side, side))) / 50
        features = own.normal(size=(2, self.ROWS, side)) * np.geomspace(0.1, 1, side)
        scores = features @ shared.normal(size=(2, side, 1))
        self.signed = features * np.sign(scores + own.logistic(size=scores.shape))

    def operator(self, z):
        f, g = (
            -expit(-rows @ z[name]) @ rows / self.ROWS
            for rows, name in zip(self.signed, "xy", strict=True)
        )
        return {"x": f + self.coupling @ z["y"], "y": g - z["x"] @ self.coupling}


class Fair(tersefed.Task):
    """A classifier of the digits against an adversary who weighs the ten classes' losses.

    min over W, max over λ in the simplex of Σ λ_c loss_c(W) + (L2/2)‖W‖² − (EVENNESS/2)‖λ‖².
    """

    L2, EVENNESS = 0.01, 0.1

    def __init__(self, site):
        pixels, labels = load_digits(return_X_y=True)
        mine = slice(site.index, None, site.count)
        self.features = np.c_[(pixels - pixels.mean(0)) / 16, np.ones(len(labels))][mine]
        self.classes = np.eye(10)[labels[mine]]
        self.counts = np.bincount(labels) / site.count
        self.blocks = {"W": Block((65, 10)), "weights": Block(10, maximise=True, within=Simplex())}

    def first_point(self):
        return {"W": np.zeros((65, 10)), "weights": np.full(10, 0.1)}

    def operator(self, z):
        logs = log_softmax(self.features @ z["W"], axis=1)
        losses = -(self.classes * logs).sum(axis=0) / self.counts
        errors = (np.exp(logs) - self.classes) * (self.classes @ (z["weights"] / self.counts))[
            :, None
        ]
        return {
            "W": self.features.T @ errors + self.L2 * z["W"],
            "weights": self.EVENNESS * z["weights"] - losses,
        }
