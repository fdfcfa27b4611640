"""Following a run round by round: a user's callback, and the one that writes for TensorBoard."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tersefed_core.errors import InputError
from tersefed_core.files import writing_to
from tersefed_core.results import CurvePoint

OnRound = Callable[[CurvePoint], object]
"""Gets each row of metrics.csv once, in order."""


class Follower:
    """A round's metrics come during the next round, so each is told one round late."""

    def __init__(self, on_round: OnRound) -> None:
        if not callable(on_round):
            raise InputError("on_round must be a function of one argument, the round's figures.")
        self._on_round = on_round
        self.told = 0
        """The latest round that was told. One that is taken again after a crash is not."""

    def see(self, latest: Sequence[CurvePoint], ended: bool) -> None:
        for point in latest if ended else latest[:-1]:
            if (round := int(point["round"] or 0)) > self.told:
                self.told = round
                self._on_round(dict(point))


class TensorBoard:
    """An `on_round` that writes each figure as a curve. It needs `tersefed[tensorboard]`.

    Args:
        folder: Where to write. Give each run its own, under one that `--logdir` names.

    Example:
        tersefed.simulate(job, task=task, sites=8, on_round=tersefed.TensorBoard("logs/first"))
    """

    def __init__(self, folder: str | Path) -> None:
        try:
            from tensorboard.summary import Writer  # type: ignore[import-untyped]
        except ImportError:
            raise InputError(
                'This needs TensorBoard. Install it with: pip install "tersefed[tensorboard]"'
            ) from None
        with writing_to(Path(folder)):
            Path(folder).mkdir(parents=True, exist_ok=True)
            self._writer = Writer(str(folder))

    def __call__(self, point: CurvePoint) -> None:
        for name, value in point.items():
            if name != "round" and value is not None:
                self._writer.add_scalar(name, value, point["round"])
        self._writer.flush()
