"""SCAFFOLD (Karimireddy and others, 2020): control variates cancel the sites' drift.

A site steps with g + c − c_m, where c_m is the mean of its gradients in its last period and
c = Σ p_m c_m. With plain SGD that mean is the paper's option II, and it holds for any optimiser.
Both c_m and c are delta coded, so the coordinator's sum is exact under any codec.
"""

import numpy as np

from tersefed_core.aggregation.fields import Coded
from tersefed_core.arrays import Array, Vector
from tersefed_core.layout import Layout
from tersefed_core.methods.coding import delta_coded
from tersefed_core.methods.ends import Lead, Turn
from tersefed_core.methods.exchange import STEPS, Answer, Broadcast, Packet, Replica, Script, Total
from tersefed_core.methods.local.actions import Action
from tersefed_core.methods.local.loop import LocalSteps
from tersefed_core.methods.local.settings import LocalSettings
from tersefed_core.tasks.task import Correction

_KEEPS_UP = 8
"""A codec that shrinks a vector up to this many times delivers most of it in one round."""


class Scaffold(LocalSteps[LocalSettings]):
    """FedAvg with a corrected gradient, and a second vector each way."""

    vectors = 15
    keeps_sums = True
    keeps_memory = False

    def __init__(self, settings: LocalSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self.tell(control=Coded(self.trained))

    def lead(self, lead: Lead) -> Script[str]:
        self._sum = self._control({})
        return super().lead(lead)

    def update(self, lead: Lead, total: Total) -> list[Packet]:
        self._sum += total["control"]
        control = lead.encode(self.down, self._sum - self._control(lead.replica))
        return [*super().update(lead, total), control]

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        super().apply(replica, broadcast)
        if broadcast.packets and broadcast.action == Action.TRAIN:
            replica["control"] = self._control(replica) + broadcast.packets[-1].decode()

    def train(self, turn: Turn, correction: Correction | None) -> Answer:
        own, size = self._control(turn.memory), self.trained.size
        shift, gradients = self.layout.zeros(), self.layout.zeros()
        shift[:size] = self._control(turn.replica) - own
        shifts, sums = self.layout.split(shift), self.layout.split(gradients)
        answer = super().train(turn, Correction(shift=shifts, sums=sums))
        mean = gradients[:size] / max(round(answer.fields[STEPS] * turn.share), 1)
        # A c_m that moves faster than the coded c can follow would no longer cancel against it.
        if (pace := _KEEPS_UP / self.down.ratio) < 1:
            mean = own + pace * (mean - own)
        packet, turn.memory["control"] = delta_coded(turn, self.up(turn.name), mean, own)
        return Answer(control=packet, **answer.fields)

    def _control(self, holder: dict[str, Array]) -> Vector:
        control = holder.get("control")
        return np.zeros(self.trained.size, self.trained.dtype) if control is None else control
