"""The workloads as tersefed tasks."""

from problems import Mlp
from workload import Step

import tersefed


class Adding(tersefed.Task):
    dtype = "float32"

    def __init__(self, site):
        self.step = Step(site.index)
        self.blocks = {"x": tersefed.Block(self.step.size)}

    def train(self, z, period):
        return {"x": self.step(z["x"])}, 0.0


class Network(tersefed.Task):
    dtype, batch_size = "float32", Mlp.batch

    def __init__(self, site):
        self.problem = Mlp(site.data)
        self.rate = site.params.get("rate", 0.1)
        self.rows = len(self.problem.labels)
        self.blocks = {name: tersefed.Block(t.shape) for name, t in self.first_point().items()}

    def first_point(self):
        return {str(index): tensor for index, tensor in enumerate(self.problem.first())}

    def train(self, z, period):
        self.problem.train(list(z.values()), period.steps, self.rate, period.seed)
        return z, 0.0
