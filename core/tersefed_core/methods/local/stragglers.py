"""A site that had time for only a share s of its period still answers for the whole.

Its bare change would be about s times too small, and the model would lean to the fast sites.
Dividing by s, as FedNova does (Wang and others, 2020), overshoots wherever the steps were already
slowing down. So the site keeps u, its last change, and takes its next steps from x + (1 − s)u, as
if they ended a whole period. Then u comes to stand for all of one, and never passes the minimum.

Until then, and if it sits rounds out, the change is stretched. A parabola through three losses
gives q, the share of the way to its minimum that is left. A whole period leaves q^(1/s).
"""

from collections.abc import Callable
from math import isfinite

import numpy as np

from tersefed_core.arrays import Tensors, Vector
from tersefed_core.tasks.task import Period

_NEARLY_WHOLE = 0.8
"""From this share on, a straight line is as good as the parabola."""


class Carry:
    """One period at one site. It moves `point`, which the steps then move on."""

    def __init__(self, memory: Tensors, period: Period, point: Vector) -> None:
        self._memory, self._period, self._point = memory, period, point
        self._share = 0.0
        head_start, told = memory.pop("head start", None), memory.pop("carried", None)
        if head_start is not None and told is not None and told[0] == period.round:
            point += head_start
            self._share = float(told[1])

    def make_whole(
        self, start_again: Callable[[], Vector], loss_at: Callable[[Vector], float | None]
    ) -> None:
        """After the steps: moves the point to where a whole period would have ended.

        The start is worked out again only if it is needed, as a copy is as large as the model.
        """
        period = self._period
        done = (period.taken or period.steps) / period.steps if period.hurried() else 1.0
        if (share := self._share + min(done, 1.0)) == 1 and done >= 1:
            return
        start = start_again()[: len(self._point)]
        change = self._point - start
        if done < 1:
            kept = (1 - done) / max(share, 1)
            self._memory["head start"] = kept * change
            self._memory["carried"] = np.array([period.round + 1, kept * share])
        factor = 1 / share
        if share < _NEARLY_WHOLE:
            factor = _stretch(share, [loss_at(start + times * change) for times in range(3)])
        np.add(start, factor * change, out=self._point)


def _stretch(share: float, losses: list[float | None]) -> float:
    """From the losses at 0, 1 and 2 times the change."""
    first, second, third = losses
    if first is None or second is None or third is None:
        return 1.0  # nothing says how far is safe, so the head starts alone make it whole
    bend = first - 2 * second + third
    fall = first - second + bend / 2
    if not (isfinite(bend) and fall > 0):
        return 1.0
    left = max(1 - bend / fall, 0.0)
    return 1 / share if left >= 1 else float((1 - left ** (1 / share)) / (1 - left))
