"""Private logistic and linear models: noisy gradient descent on rows that are whitened privately.

    rounds  the sum                                    its share of ρ
    0 or 1  the rows, if the job declares none         (2% to 11% of ε, by itself)
    3       means and mean absolute deviations         9%
    1       second moments of clipped rows             20%
    30      clipped gradients                          69%
    1       hits or errors                             2%

Each round of moments looks closer, so that a loose range costs little. The whitening floors the
eigenvalues at the noise. The steps have momentum, and the model is a mean of the later ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import sqrt
from zlib import crc32

import numpy as np

from tersefed_core.arrays import Array, Vector
from tersefed_core.codecs.codec import Space
from tersefed_core.errors import InputError, TersefedError
from tersefed_core.layout import Layout
from tersefed_core.methods.ends import Lead, State, Turn
from tersefed_core.methods.exchange import Ask, Broadcast, Replica, Script
from tersefed_core.methods.method import MethodSettings
from tersefed_core.methods.private.method import Noisy, PrivateMethod, Spent, on_excess
from tersefed_core.privacy.accountant import Mechanism
from tersefed_core.privacy.clipped import ClippedSum
from tersefed_core.tables.private.agreement import StudyProblem
from tersefed_core.tables.private.rows import ERROR_CAP, PrivateRows
from tersefed_core.tables.private.study import Study
from tersefed_core.tasks.agreement import Findings, Problem
from tersefed_core.tasks.task import Batch

LOOKS, STEPS = 3, 30
_LOOK, _SQUARES, _QUALITY = 0.03, 0.2, 0.02
_STEP = (1 - LOOKS * _LOOK - _SQUARES - _QUALITY) / STEPS
_ZOOM = 4
"""A look's window, in the deviations that the last one found."""
_NORMAL = 1.25
"""A normal variable's deviation, over its mean absolute deviation."""
_MOMENTUM = 0.5
_STEP_SIZES, _CLIPS = {"linear": 0.5, "logistic": 3.0}, {"linear": 0.08, "logistic": 0.1}


class Action(IntEnum):
    """The sums, in the order of `declare`. WHITEN asks for none."""

    STEP, COUNT, MOMENTS, SQUARES, QUALITY, WHITEN = range(6)


@dataclass
class Saved:
    """All that has been paid for, so that no fault makes the run pay for it again."""

    counted: int = 0
    looks: int = 0
    steps: int = 0
    used: float = 0.0
    """The share of ρ that has been asked for."""
    members: int = 0
    """A checksum of their names when `rows` was last measured."""
    rows: float = 1.0
    excess: float = 1.0
    scaling: Array | None = None
    whitening: Array | None = None
    reach: float = 1.0
    """The root mean square of the whitened rows' norms."""
    weights: Array | None = None
    velocity: Array | None = None
    average: Array | None = None
    judged: int = 0
    quality: Array | None = None
    """The model's figure, the baseline's, and the deviation of their noise."""


class DpDescent(PrivateMethod[MethodSettings]):
    saves_every_round = True
    _study: Study
    """At the coordinator."""

    @classmethod
    def plan_within(
        cls, settings: MethodSettings, problem: Problem, sample: int, rounds: int | None
    ) -> tuple[MethodSettings, int]:
        if not isinstance(problem, StudyProblem):
            raise InputError("dp-descent fits only logistic and linear tables. Remove method.name.")
        if rounds or settings.step_size != "auto" or settings.codec_down != "auto":
            raise InputError(
                "A private table job chooses its own rounds and steps, to make the most of its "
                "ε. Remove stop.rounds, method.step_size and method.codec_down."
            )
        return settings, 10 * STEPS

    def __init__(self, settings: MethodSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        width, self._outputs = layout.shapes["weights"]
        self._size = width + 1
        # The count's share of ε, which holds its noise to about a quarter of the rows needed.
        self._count = max(round(0.16 / sqrt(self._size * self._outputs), 2), 0.02)
        self._matrix = self.codec("none:64", Space(((self._size, self._size),), "float64"))
        self._weights = self.codec("none:64", Space(((self._size, self._outputs),), "float64"))

    def declare(self) -> Sequence[ClippedSum]:
        epsilon, delta = self.privacy.promise
        first = self._count if self._must_count else 0.0
        rest = (1 - first) * epsilon, (1 - first) * delta
        return [
            ClippedSum(self._size * self._outputs, Mechanism(*rest, _STEP)),
            ClippedSum(1, Mechanism(self._count * epsilon, self._count * delta)),
            ClippedSum(3 * self.layout.shapes["means"][0] + 1, Mechanism(*rest, _LOOK)),
            ClippedSum(self._size * (self._size + 1) // 2, Mechanism(*rest, _SQUARES)),
            ClippedSum(max(self._outputs, 2) + 1, Mechanism(*rest, _QUALITY)),
        ]

    @property
    def _must_count(self) -> bool:
        return self.privacy.rows is None and self.privacy.min_rows != 0

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        for packet in broadcast.packets:
            name = "whitening" if broadcast.action == Action.WHITEN else "weights"
            replica[name] = packet.decode().reshape(self._size, -1)
        if broadcast.action == Action.WHITEN:
            replica["scaling"] = np.reshape(broadcast.scalars, (2, -1))

    def clipped_sum(self, turn: Turn, batch: Batch | None) -> Array:
        task, told, replica = turn.task, turn.scalars[:-1], turn.replica
        assert isinstance(task, PrivateRows)
        if turn.action == Action.COUNT:
            return task.count()
        if turn.action == Action.MOMENTS:
            return task.moments(np.reshape(told, (2, -1)))
        if turn.action == Action.SQUARES:
            return task.squares(np.reshape(told[1:], (2, -1)), told[0])
        model = replica["scaling"], replica["whitening"], replica["weights"]
        return (
            task.gradient(*model, told[0]) if turn.action == Action.STEP else task.quality(*model)
        )

    def lead(self, lead: Lead) -> Script[str]:
        assert isinstance(lead.problem, StudyProblem)
        self._study, saved = lead.problem.study, lead.state.typed(Saved)
        try:
            yield from self._prepare(lead, saved)
            yield from self._descend(lead, saved)
        except Spent:
            if saved.steps:
                raise
        if not saved.steps:
            raise TersefedError(
                "Rounds that failed and were repeated used up the run's ε before its first step. "
                "Submit it again."
            )
        if not saved.judged:
            yield from self._judge(lead, saved)
        lost = (
            f" Failed rounds took the ε of {STEPS - saved.steps} more."
            if saved.steps < STEPS
            else ""
        )
        return f"The run took {saved.steps} noisy steps, and its ε is used.{lost}"

    def _ask(self, saved: Saved, broadcast: Broadcast) -> Script[Noisy]:
        saved.used += self.sums[broadcast.action].mechanism.share
        return self.release(broadcast)

    def _prepare(self, lead: Lead, saved: Saved) -> Script[None]:
        if self._must_count and not saved.counted:
            self._require_rows((yield from self.release(Broadcast(Action.COUNT))))
            saved.counted = 1
        members = crc32(repr([*lead.problem.shares]).encode())
        # With other members one more look counts their rows, which the step size rests on.
        while saved.looks < LOOKS or saved.members != members:
            yield from self._look(saved, saved.members == members)
            saved.members = members
        if saved.whitening is None:
            yield from self._whiten(saved)
        assert saved.whitening is not None and saved.scaling is not None
        packet = lead.encode(self._matrix, saved.whitening.ravel())
        yield Ask(Broadcast(Action.WHITEN, [packet], saved.scaling.ravel().tolist()))

    def _require_rows(self, count: Noisy) -> None:
        [rows] = count.total
        if rows < self._study.rows_needed(self.privacy, count.excess):
            stop = (
                f"By a noisy count the sites have {max(rows, 0):,.0f} usable rows, give or take "
                f"{2 * count.deviation:,.0f}, so the run stopped with only {self._count:.0%} of "
                "its ε spent."
            )
            shortage = self._study.shortage(self.privacy, count.excess)
            raise InputError(" ".join([stop, shortage, *on_excess(count.excess)]))

    def _look(self, saved: Saved, same_members: bool) -> Script[None]:
        """Measures the numbers within a window around their centres, and narrows it."""
        count = self.layout.shapes["means"][0]
        centres, widths = np.zeros(count), np.ones(count)
        if saved.scaling is not None:
            centres = saved.scaling[0]
            widths = np.minimum(_ZOOM * saved.scaling[1], 1 + abs(centres))
        noisy = yield from self._ask(saved, Broadcast(Action.MOMENTS, (), [*centres, *widths]))
        unit = sqrt(count + self._study.is_linear)
        sums, noise = noisy.total * unit, noisy.deviation * unit
        rows, saved.excess = max(sums[-1], noise), noisy.excess
        saved.rows = (saved.rows + rows) / 2 if same_members else rows
        if saved.looks < LOOKS:
            above, below, missing = sums[:-1].reshape(3, count)
            present = np.maximum(saved.rows - np.where(missing > 3 * noise, missing, 0), noise)
            shift = (above - below) / present * widths
            spreads = (np.maximum(above + below, 0) + noise) / present * widths
            centres, spreads = np.clip(centres + shift, -1, 1), np.minimum(_NORMAL * spreads, 1)
            saved.scaling, saved.looks = np.array([centres, spreads]), saved.looks + 1

    def _whiten(self, saved: Saved) -> Script[None]:
        assert saved.scaling is not None
        radius = sqrt(len(self._study.columns))
        told = Broadcast(Action.SQUARES, (), [radius, *saved.scaling.ravel()])
        noisy = yield from self._ask(saved, told)
        upper, unit = np.zeros((self._size, self._size)), radius**2 / saved.rows
        upper[np.triu_indices(self._size)] = noisy.total * unit
        matrix = (upper + upper.T) / (sqrt(2) + (2 - sqrt(2)) * np.eye(self._size))
        values, vectors = np.linalg.eigh(matrix)
        floor = noisy.deviation * unit * sqrt(2 * self._size)
        floored = np.maximum(values, floor)
        saved.whitening = vectors / np.sqrt(floored)
        saved.reach = sqrt(max(np.sum(values / floored), 1))

    def _descend(self, lead: Lead, saved: Saved) -> Script[None]:
        kind, zeros = self._study.settings.kind, np.zeros((self._size, self._outputs))
        # Clipping trades bias for noise, so its bound rises as the noise falls.
        noise = self.sums[Action.STEP].deviation * sqrt(zeros.size / STEPS) / saved.rows
        clip = saved.reach * min(_CLIPS[kind] / noise ** (1 / 3), 10)
        clip *= sqrt(min(self._outputs, 2))  # among many labels, an error moves two chances
        while saved.used + _STEP + _QUALITY < 1 + 1e-9:
            weights = zeros if saved.weights is None else saved.weights
            packet = lead.encode(self._weights, weights.ravel())
            noisy = yield from self._ask(saved, Broadcast(Action.STEP, [packet], [clip]))
            gradient = noisy.total.reshape(zeros.shape) * clip / saved.rows
            velocity = _MOMENTUM * (zeros if saved.velocity is None else saved.velocity) + gradient
            saved.weights, saved.velocity = weights - _STEP_SIZES[kind] * velocity, velocity
            saved.steps += 1
            average = zeros if saved.average is None else saved.average
            # Step t weighs t(t + 1), so the mean is a good one wherever a fault ends the run.
            saved.average = average + (saved.weights - average) * 3 / (saved.steps + 2)
            lead.observe(self._point(saved))

    def _point(self, saved: Saved) -> Vector:
        """The average, for numbers that are scaled by their ranges alone."""
        assert saved.scaling is not None and saved.whitening is not None
        (centres, spreads), count = saved.scaling, len(self._study.numbers)
        weights = saved.whitening @ saved.average
        weights[:count] /= spreads[:count, None]
        weights[-1] -= centres[:count] @ weights[:count]
        if self._study.is_linear:
            weights *= spreads[-1]
            weights[-1] += centres[-1]
        return self.layout.join(
            {"weights": weights[:-1], "intercepts": weights[-1:], "means": centres}
        )

    def _judge(self, lead: Lead, saved: Saved) -> Script[None]:
        assert saved.average is not None and saved.scaling is not None
        packet = lead.encode(self._weights, saved.average.ravel())
        noisy = yield from self._ask(saved, Broadcast(Action.QUALITY, [packet]))
        (own, *others), saved.judged = noisy.total, 1
        if self._study.is_linear:
            (baseline, rows), counts = others, 1
            unit = ERROR_CAP * saved.scaling[1, -1] * self._study.span(self._study.target)[1]
        else:
            baseline, rows, counts, unit = max(others), sum(others), len(others), 1.0
        if rows > 10 * noisy.deviation:
            figures = np.clip(np.array([own, baseline]) / rows, 0, 1)
            noise = noisy.deviation * sqrt(1 + counts * figures[0] ** 2) / rows
            saved.quality = unit * np.append(figures, noise)

    def findings(self, state: State) -> Findings:
        saved, study = state.typed(Saved), self._study
        notes = [
            f"By a noisy count, about {float(f'{saved.rows:.2g}'):,.0f} rows trained the model.",
            "Its coefficients are noisy and biased, so they have no standard errors or p-values.",
            *on_excess(saved.excess),
        ]
        if saved.quality is None:
            cause = "they would be mostly noise" if saved.judged else "the run ended before them"
            return Findings(notes=[*notes, f"There are no metrics, as {cause}."])
        own, baseline, noise = saved.quality.tolist()
        name = "mean_absolute_error" if study.is_linear else "accuracy"
        name = f"{'test' if study.settings.holdout else 'train'}_{name}"
        notes.append(f"The metrics are noisy too, by about {noise:.1g}.")
        return Findings({name: own, f"baseline_{name}": baseline}, notes=notes)
