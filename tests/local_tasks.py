"""Small tasks for the local-step methods, each with an answer in closed form."""

import numpy as np
from scipy.special import log_softmax

import tersefed


def simulate(task, sites=3, rounds=None, fraction=1.0, seed=0, init=None, **method):
    job = {"seed": seed, "task": {"kind": "custom"}, "method": method}
    job |= {"sites": {"fraction": fraction}, "stop": {"rounds": rounds} if rounds else {}}
    return tersefed.simulate(job, task=task, sites=sites, init=init)


def both(codec):
    return {"codec_up": codec, "codec_down": codec}


class Valley(tersefed.Task):
    """½ Σ h (x − c)², where both h and c differ by site, so that local steps drift."""

    SHAPE = (8, 12)

    def __init__(self, site):
        self.blocks, self.rows = {"x": tersefed.Block(self.SHAPE)}, 10 * (site.index + 1)
        rng = np.random.default_rng(site.index)
        self.h = rng.uniform(0.3, 2.0, self.SHAPE)
        self.c = 3 + rng.standard_normal(self.SHAPE)

    def operator(self, z):
        return {"x": self.h * (z["x"] - self.c)}

    def loss(self, z):
        return float(np.sum(self.h * (z["x"] - self.c) ** 2) / 2)


def valleys(count=3):
    """The sites' tasks, and their shares."""
    tasks = [Valley(tersefed.Site("", index=index)) for index in range(count)]
    rows = np.array([task.rows for task in tasks])
    return tasks, rows / rows.sum()


def valley_error(result, count=3):
    """The distance from the pooled minimum, relative to that of the first point."""
    tasks, shares = valleys(count)
    best = np.average([t.h * t.c for t in tasks], 0, shares) / np.average(
        [t.h for t in tasks], 0, shares
    )
    return np.linalg.norm(result.tensors["x"] - best) / np.linalg.norm(best)


class NoisyBowl(tersefed.Task):
    """F = ½ Σ h x² with minimum 0. Every site draws its gradients' noise from the same rows."""

    SIZE, rows = 200, 2000
    noise = np.random.default_rng(0).standard_normal((rows, SIZE))
    noise -= noise.mean(0)
    variance = float(np.mean(np.sum(noise**2, 1)))

    def __init__(self, site, condition=2.0):
        self.blocks = {"x": tersefed.Block(self.SIZE)}
        self.h = np.linspace(1.0, condition, self.SIZE)

    def first_point(self):
        return {"x": np.ones(self.SIZE)}

    def batch_operator(self, z, batch):
        return {"x": self.h * z["x"] + self.noise[batch].mean(0)}

    def loss(self, z):
        return float(self.h @ z["x"] ** 2 / 2)

    def operator(self, z):
        return {"x": self.h * z["x"]}

    def metrics(self, z):
        return {"excess": self.loss(z)}

    def lipschitz(self, batch=None):
        return self.h[-1]

    def monotonicity(self):
        return 1.0


class Softmax(tersefed.Task):
    """Ten classes that overlap, with most of a site's rows in a few of them."""

    dtype, batch_size, rate, width = "float32", 16, 0.02, 500

    def __init__(self, site):
        self.blocks, self.rows = {"w": tersefed.Block((self.width, 10))}, 400
        self.index, rng = site.index, np.random.default_rng([1, site.index])
        self.x, self.y = self.draw(rng, rng.dirichlet(np.ones(10)))

    def draw(self, rng, shares):
        centres = np.random.default_rng(0).normal(0, 3 / self.width**0.5, (10, self.width))
        labels = rng.choice(10, self.rows, p=shares)
        return rng.normal(centres[labels], 0.5).astype(np.float32), labels

    def train(self, z, period):
        rng, losses = np.random.default_rng(period.seed), []
        for batch in rng.integers(self.rows, size=(period.steps, self.batch_size)):
            x, y = self.x[batch], self.y[batch]
            loss, logs = cross_entropy(z["w"], x, y)
            z["w"] -= self.rate * (x.T @ (np.exp(logs) - np.eye(10)[y]) / len(y))
            losses.append(loss)
        return z, np.mean(losses)

    def loss(self, z):
        return cross_entropy(z["w"], self.x, self.y)[0]

    def metrics(self, z):
        unseen = self.draw(np.random.default_rng([2, self.index]), None)
        return {"test_loss": cross_entropy(z["w"], *unseen)[0], "train_loss": self.loss(z)}


def cross_entropy(w, x, y):
    """The mean loss, and each row's log-probabilities."""
    logs = log_softmax(x @ w, 1)
    return float(-logs[np.arange(len(y)), y].mean()), logs
