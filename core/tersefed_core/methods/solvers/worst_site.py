"""The worst-site loss as a plain loss: its weights are solved for at every point.

    Φ(w) = max over p in the simplex of Σ p_m f_m(w) − (penalty/2)‖p − 1/M‖²

The best p_m is max(f_m − level, 0)/penalty, at the level that makes them sum to 1, and then
∇Φ = Σ p_m ∇f_m. So an evaluation is two rounds: losses come up, and the level goes down. A site
weighs what it sends by its excess over the level, and the coordinator divides by the penalty.
"""

from collections.abc import Sequence

import numpy as np

from tersefed_core.arrays import Vector
from tersefed_core.constraints import Simplex
from tersefed_core.methods.ends import Turn
from tersefed_core.methods.exchange import Answer, Ask, Broadcast, Packet, Script
from tersefed_core.methods.solvers.questions import OWN_LOSS


class WorstSite:
    """The coordinator's half: the level and Φ at the shared point."""

    def __init__(self, penalty: float) -> None:
        self.penalty, self.loss = penalty, 0.0
        self.level: float | None = None

    def solve(self, move: Sequence[Packet]) -> Script[None]:
        """Moves the shared point, and finds the weights there."""
        total = yield Ask(Broadcast(OWN_LOSS, move), fields=["own_loss"])
        penalty, losses = self.penalty, np.array(list(total["own_loss"].values()))
        weights = Simplex().project(losses / penalty)
        self.level = penalty * Simplex.threshold(losses / penalty)
        self.loss = float(weights @ losses - penalty / 2 * np.sum((weights - 1 / len(losses)) ** 2))


def tell_loss(turn: Turn) -> Answer:
    """A site's first round. It keeps its gradient for the second."""
    loss, gradient = turn.task.loss_and_operator(turn.replica["point"])
    turn.memory.update(loss=np.array(loss), gradient=gradient)
    return Answer(own_loss=loss)


def weight_and_gradient(turn: Turn) -> tuple[float, Vector]:
    """A site's second round. The weight is relative to its share, which the sum applies anyway."""
    [level] = turn.scalars
    return max(float(turn.memory["loss"]) - level, 0.0) / turn.share, turn.memory["gradient"]
