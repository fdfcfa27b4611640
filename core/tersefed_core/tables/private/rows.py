"""A site's rows for a private job, and the sums over them to which no row adds more than 1."""

import logging
from math import sqrt

import numpy as np

from tersefed_core.arrays import Array, Tensors
from tersefed_core.privacy import noise
from tersefed_core.privacy.clipped import clipping
from tersefed_core.tables.private.lines import read_lines
from tersefed_core.tables.private.study import Study
from tersefed_core.tables.private.values import Values
from tersefed_core.tables.read.levels import ABSENT
from tersefed_core.tables.spelling import tidy
from tersefed_core.tasks.agreement import LocalData, Summary
from tersefed_core.tasks.task import Site, Task

log = logging.getLogger("tersefed.site")

ERROR_CAP = 3.0
"""In the target's deviations: the most that one row's error counts for in the metrics."""
_HUGE = 1e50


def open_rows(study: Study, site: Site) -> LocalData:
    task = PrivateRows(study, site)
    for remark in task.remarks:
        log.warning("%s: %s", site.name, remark)
    return LocalData(Summary(1, ""), lambda terms: task, columns=study.columns, rows=task.rows)


class PrivateRows(Task):
    """A `scaling` has a centre and a width for each number, and last for the target.

    The coordinator chooses every argument, so the bounds hold for any, even a NaN.
    """

    def __init__(self, study: Study, site: Site) -> None:
        self.study, self.blocks = study, study.layout.blocks
        self.remarks: list[str] = []
        """For the site's owner alone: what was done to cells and rows."""
        lines = read_lines(study, site)
        values = Values(lines, study, site.name)
        self._remark(lines.misshapen, "Lines with too few or too many cells, which are left out")
        count = len(lines.columns[study.target])
        site.require_memory(24 * count * (study.width + study.outputs + 1), "The table")
        target = self._scaled(values, study.target) if study.is_linear else np.zeros(count)
        numbers = np.column_stack([*(self._scaled(values, name) for name in study.numbers), target])
        levels = [self._levels(values, name) for name in study.categories]
        labels = np.zeros(count, int) if study.is_linear else self._labels(values)
        kept = ~np.isnan(target) if study.is_linear else labels != ABSENT
        self._remark(count - kept.sum(), f"Rows with no known '{study.target}', which are left out")
        if study.settings.on_missing == "drop":
            kept &= ~np.isnan(numbers).any(axis=1) & np.all(np.not_equal(levels, ABSENT), axis=0)
        self._numbers, self._labels_of_rows, self.rows = (
            numbers[kept],
            labels[kept],
            int(kept.sum()),
        )
        self._indicators = [
            own[kept, None] == np.arange(len(study.levels(name)) + 1)
            for name, own in zip(study.categories, levels, strict=True)
        ]
        self._trains = np.ones(self.rows, bool)
        self._trains[noise.poisson_sample(self.rows, study.settings.holdout)] = False
        self._whitened: tuple[Array, Array, Array, Array, Array] | None = None

    def operator(self, z: Tensors) -> Tensors:
        raise NotImplementedError("A private table has only clipped sums.")

    # The sums.

    def count(self) -> Array:
        return np.array([self.rows], float)

    def moments(self, scaling: Array) -> Array:
        """Each number's distances above and below its centre, and if it is missing. Then 1."""
        numbers = self._numbers[self._trains]
        shown = np.clip(_tame((numbers - scaling[0]) / scaling[1]), -1, 1)
        shown[:, -1] *= self.study.is_linear
        parts = np.maximum(shown, 0), np.maximum(-shown, 0), np.isnan(numbers)
        sums = np.concatenate([*(part.sum(axis=0) for part in parts), [len(numbers)]])
        return np.asarray(sums / sqrt(numbers.shape[1] + self.study.is_linear))

    def squares(self, scaling: Array, radius: float) -> Array:
        """Σzzᵀ of the rows cut to `radius`, as a triangle that has the matrix's norm."""
        rows = _tame(self._standard(scaling)[0][self._trains] / radius)
        rows *= clipping(_norms(rows))[:, None]
        matrix = rows.T @ rows * (sqrt(2) - (sqrt(2) - 1) * np.eye(rows.shape[1]))
        return np.asarray(matrix[np.triu_indices(len(matrix))])

    def gradient(self, scaling: Array, whitening: Array, weights: Array, clip: float) -> Array:
        rows, norms, residuals = self._fit(scaling, whitening, weights)
        slopes = _tame(residuals / clip) * self._trains[:, None]
        slopes *= clipping(norms * _norms(slopes))[:, None]
        return np.ravel(rows.T @ slopes)

    def quality(self, scaling: Array, whitening: Array, weights: Array) -> Array:
        """Of the held-out rows, if any: the model's errors or hits, and then the baseline's."""
        judged = ~self._trains if self.study.settings.holdout else self._trains
        residuals = self._fit(scaling, whitening, weights)[2][judged]
        if self.study.is_linear:
            errors = np.column_stack([residuals, self._standard(scaling)[1][judged]])
            sums = np.minimum(abs(errors) / ERROR_CAP, 1).sum(axis=0)
            return np.asarray(np.append(sums, len(errors)) / sqrt(3))
        labels = self._labels_of_rows[judged]
        if self.study.outputs == 1:
            right = abs(residuals[:, 0]) < 0.5
        else:
            right = (residuals + (labels[:, None] == range(self.study.outputs))).argmax(1) == labels
        counts = np.bincount(labels, minlength=len(self.study.labels))
        return np.asarray(np.append(right.sum(), counts) / sqrt(2))

    def _standard(self, scaling: Array) -> tuple[Array, Array]:
        """The features with a last column of ones, and the targets."""
        study, numbers = self.study, _tame((self._numbers - scaling[0]) / scaling[1])
        parts = [numbers[:, : len(study.numbers)], *self._indicators, np.ones((self.rows, 1))]
        classes = np.arange(len(study.labels))[-study.outputs :]
        targets = numbers[:, -1:] if study.is_linear else self._labels_of_rows[:, None] == classes
        return np.hstack(parts), targets

    def _fit(self, scaling: Array, whitening: Array, weights: Array) -> tuple[Array, Array, Array]:
        """The whitened rows, their norms and their residuals."""
        held = self._whitened
        if not (held and held[0] is scaling and held[1] is whitening):
            features, targets = self._standard(scaling)
            rows = _products(features, whitening)
            held = self._whitened = scaling, whitening, rows, _norms(rows), targets
        rows, norms, targets = held[2:]
        scores = _products(rows, weights)
        if self.study.outputs > 1:
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            scores = odds / odds.sum(axis=1, keepdims=True)
        elif not self.study.is_linear:
            scores = (1 + np.tanh(scores / 2)) / 2
        return rows, norms, scores - targets

    # Reading.

    def _scaled(self, values: Values, name: str) -> Array:
        middle, half = self.study.span(name)
        scaled = (values.numbers(name) - middle) / half
        self._remark(
            np.count_nonzero(abs(scaled) > 1 + 1e-9), f"Values of '{name}' clipped to its range"
        )
        self._remark(np.isnan(scaled).sum(), f"Cells of '{name}' with no number")
        return np.clip(scaled, -1, 1)

    def _levels(self, values: Values, name: str) -> Array:
        places = values.levels(name)
        others = np.count_nonzero(places == len(self.study.levels(name)))
        self._remark(others, f"Values of '{name}' that are none of its levels")
        return places

    def _labels(self, values: Values) -> Array:
        study, settings = self.study, self.study.settings
        if settings.positive_above is not None:
            numbers = values.numbers(study.target)
            return np.where(np.isnan(numbers), ABSENT, numbers > settings.positive_above)
        positive, levels = [*map(tidy, settings.positive or ())], study.levels(study.target)
        places = [int(own in positive) if positive else n for n, own in enumerate(levels)]
        return np.take([*places, ABSENT], values.levels(study.target))

    def _remark(self, count: int | np.integer, what: str) -> None:
        if count:
            self.remarks.append(f"{what}: {count:,}.")


def _tame(values: Array) -> Array:
    """With no NaN, and so that no product or square overflows."""
    return np.asarray(np.nan_to_num(np.clip(values, -_HUGE, _HUGE), copy=False))


def _norms(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))


def _products(rows: Array, matrix: Array) -> Array:
    """Without BLAS, whose rounding of a row depends on its place, and so on the other rows."""
    return _tame(np.einsum("ij,kj->ik", rows, np.ascontiguousarray(matrix.T)))
