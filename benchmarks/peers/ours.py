"""The round benchmark's workload as a tersefed task."""

from workload import Step

import tersefed


class Adding(tersefed.Task):
    dtype = "float32"

    def __init__(self, site):
        self.step = Step(site.index)
        self.blocks = {"x": tersefed.Block(self.step.size)}

    def train(self, z, period):
        return {"x": self.step(z["x"])}, 0.0
