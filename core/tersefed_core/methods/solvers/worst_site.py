"""The worst-site loss as a plain loss: its weights are solved for at every point.

    Φ(w) = max over p in the simplex of Σ p_m f_m(w) − (penalty/2)‖p − 1/M‖²

The best p_m is max(f_m − level, 0)/penalty, at the level that makes them sum to 1, and then
∇Φ = Σ p_m ∇f_m. So a reading is two rounds: losses come up, and the level goes down.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tersefed_core.constraints import Simplex
from tersefed_core.methods.ends import Lead, Turn
from tersefed_core.methods.exchange import Answer, Ask, Broadcast, Script, Total
from tersefed_core.methods.solvers.link import OWN_ACTION, Link, Linked

LOSSES = OWN_ACTION


class WorstSiteLink(Link):
    def __init__(self, method: Linked[Any], lead: Lead, penalty: float) -> None:
        super().__init__(method, lead)
        self._penalty, self._level, self._loss = penalty, 0.0, 0.0

    def _exchange(self, ask: Ask) -> Script[tuple[Total, float]]:
        penalty, broadcast = self._penalty, ask.broadcast
        if broadcast.packets or self.readings == 1:
            losses = (yield Ask(Broadcast(LOSSES, broadcast.packets), scalars=1)).scalars[:, 0]
            self._level = penalty * Simplex.threshold(losses / penalty)
            weights = Simplex().project(losses / penalty)
            self._loss = weights @ losses - penalty / 2 * np.sum((weights - 1 / len(losses)) ** 2)
        weigh = Broadcast(broadcast.action, scalars=[self._level])
        total = yield replace(ask, broadcast=weigh, calls=0)
        total.vectors = [vector / penalty for vector in total.vectors]
        total.scalars = total.scalars / penalty
        return total, float(self._loss)


def answer_worst_site(method: Linked[Any], turn: Turn) -> Answer:
    if turn.action == LOSSES:
        loss, gradient = turn.task.loss_and_operator(turn.replica["point"])
        turn.memory.update(loss=np.array(loss), gradient=gradient)
        return Answer(scalars=[float(turn.memory["loss"])])
    [level] = turn.scalars
    excess = max(float(turn.memory["loss"]) - level, 0.0)
    return method.tell(turn, excess / turn.share * turn.memory["gradient"])
