"""A site's operator F_m under each objective. Every F_m includes the l2 term."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from math import fsum

import numpy as np

from tersefed_core.aggregation.fields import Reply
from tersefed_core.arrays import Array, Tensors, Vector, norm
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, PacketError
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.design.terms import Term
from tersefed_core.tables.families import family_of
from tersefed_core.tables.inference.conclusion import answer, count_coefficients
from tersefed_core.tables.inference.site_estimates import SITE_ESTIMATES, tell_site_estimates
from tersefed_core.tables.inference.sums import SiteRows
from tersefed_core.tables.objectives.hessian import exact_hessian
from tersefed_core.tables.objectives.sketch import sketched_hessian
from tersefed_core.tables.report.auc import BINS, WITHIN_BINS, tell_bins, tell_within_bins
from tersefed_core.tables.report.groups import GROUP_TOPICS, tell_groups
from tersefed_core.tables.report.metrics import METRICS, tell_metrics
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tasks.task import Batch, Site, Task


class Anchor:
    """A penalty on the sum of each category's weights, which leaves the solution where it is.

    Every row has one category, so raising all of their weights and lowering the intercept changes
    no score. Only l2 then holds the sum at 0, so weakly that solvers take up to half their rounds
    to find it. With k categories this adds (0.05/2k²) × sum², which is 0 at the solution.
    """

    STIFFNESS = 0.05

    def __init__(self, terms: list[Term]) -> None:
        widths = np.array([len(term.names) for term in terms])
        chosen = np.array([term.reference is not None for term in terms])
        self._widths, self._starts = widths, np.cumsum(widths) - widths
        self._factors = (chosen * self.STIFFNESS / widths**2)[:, None]
        self.lipschitz = self.STIFFNESS / float(widths[chosen].min())

    def add_gradient(self, gradient: Array, weights: Array) -> None:
        sums = np.add.reduceat(weights, self._starts)
        gradient += np.repeat(self._factors * sums, self._widths, axis=0)


class TableTask(Task, ABC):
    """A site's rows under one schema. `parts` has "train" and "test", and either may be empty."""

    def __init__(
        self, design: Design, settings: TableSettings, site: Site, parts: Mapping[str, Rows]
    ) -> None:
        self.design, self.schema, self.settings = design, design.schema, settings
        self.site, self.parts = site, parts
        self.blocks, self.rows = design.layout.blocks, len(parts["train"])
        self.min_batch = site.floor.min_rows
        schema = design.schema
        anchored = schema.l2 and schema.form != "auc" and design.references
        self._anchor = Anchor(list(design.terms)) if anchored else None
        self._family, self._mix = family_of(settings.kind, schema), design.intercept_mix(site.name)
        for rows in parts.values():
            self._family.check_targets(rows.targets, schema.target.name)

    @abstractmethod
    def _fill(self, operator: Tensors, z: Tensors, rows: Rows) -> float | None:
        """Writes the operator, over zeros, but for the l2 term, and returns any loss."""

    def loss_and_operator(
        self, point: Vector, batch: Batch | None = None
    ) -> tuple[float | None, Vector]:
        vector = np.zeros_like(point)
        operator, z = self.layout.split(vector), self.layout.split(point)
        loss = self._fill(operator, z, self._choose(batch))
        shrink = self._shrink(z["weights"])
        operator["weights"] += shrink
        return None if loss is None else loss + float(np.vdot(shrink, z["weights"])) / 2, vector

    def operator(self, z: Tensors) -> Tensors:
        return self.layout.split(self.loss_and_operator(self.layout.join(z))[1])

    def report(self, point: Vector, topic: str, given: Document) -> Reply:
        if topic in (METRICS, BINS, WITHIN_BINS, *GROUP_TOPICS):
            return self._measured(topic, given, self._scored(point))
        if topic == SITE_ESTIMATES:
            model = self.design, self._family, self.settings
            return tell_site_estimates(*model, self.parts["train"], self.site.floor.min_count)
        size = count_coefficients(self.design)
        if "basis" in given.arrays and given.arrays["basis"].shape[-1] > size:
            raise PacketError("its basis has more directions than the model")
        return answer(self._training, self._family, point, topic, given)

    def _scored(self, point: Vector) -> dict[str, tuple[Array, Rows]]:
        z = self.layout.split(point)
        return {name: (self._scores(z, rows), rows) for name, rows in self.parts.items()}

    def _measured(
        self, topic: str, given: Document, parts: Mapping[str, tuple[Array, Rows]]
    ) -> Reply:
        if topic in GROUP_TOPICS:
            return tell_groups(self._family, parts, topic, given, self.site.floor)
        scored = {name: (scores, rows.targets) for name, (scores, rows) in parts.items()}
        if topic == METRICS:
            priors = {name: rows.prior_weights for name, (_, rows) in parts.items()}
            floor, roles = self.site.floor.min_count, self.settings.quantities
            return tell_metrics(self._family, scored, floor, roles, priors)
        return (tell_bins if topic == BINS else tell_within_bins)(scored, given)

    @cached_property
    def _training(self) -> SiteRows:
        return SiteRows(self.design, self.parts["train"], self.site.name)

    def _shrink(self, weights: Array) -> Array:
        """The penalties' gradient, which is linear in the weights."""
        shrink = self.schema.l2 * weights
        if self._anchor:
            self._anchor.add_gradient(shrink, weights)
        return shrink

    def _choose(self, batch: Batch | None) -> Rows:
        if batch is None:
            return self.parts["train"]
        if len(batch) < (floor := self.site.floor.min_rows):
            raise InputError(
                f"A batch of {len(batch)} rows is under the site's floor of {floor} (--min-rows). "
                "Use larger or fewer batches."
            )
        return self.parts["train"][batch]

    def _scores(self, z: Tensors, rows: Rows) -> Array:
        if "intercepts" not in z:
            return rows.scores(z["weights"])
        return self._family.scores(rows, z["weights"], self._mix @ z["intercepts"])

    def _mean_loss(self, gradient: Tensors, z: Tensors, rows: Rows, weight: float) -> float:
        """Returns f_m, and writes `weight` times its gradient."""
        totals, factor = [], weight / len(rows)
        for block in rows.blocks:
            scores = self._scores(z, block)
            total, slopes = self._family.loss(scores, block.targets, block.prior_weights)
            totals.append(total)
            slopes *= factor
            gradient["weights"] += block.pull_back(slopes)
            gradient["intercepts"] += self._mix[:, None] * slopes.sum(axis=1)
        return fsum(totals) / len(rows)


class MeanLoss(TableTask):
    """f_m(w) + (l2/2)‖w‖², where f_m is the mean loss of the site's rows."""

    def _fill(self, operator: Tensors, z: Tensors, rows: Rows) -> float:
        return self._mean_loss(operator, z, rows, 1.0)

    def loss(self, z: Tensors) -> float | None:
        return self.loss_and_operator(self.layout.join(z))[0]

    def hessian(self, point: Vector, exact: bool = False) -> Array:
        rows, least = self.parts["train"], self.site.floor.min_count
        scores = self._scores(self.layout.split(point), rows)
        if exact:
            hessian = exact_hessian(rows, self._mix, self._family, scores)
        else:
            hessian = sketched_hessian(rows, self._mix, self._family, scores, least)
        hessian /= len(rows)
        penalties = np.kron(self._shrink(np.eye(self.design.width)), np.eye(self.schema.outputs))
        hessian[: len(penalties), : len(penalties)] += penalties
        return hessian

    def lipschitz(self, batch: Batch | None = None) -> float | None:
        if self._family.bound is None:
            return None
        penalties = self.schema.l2 + (self._anchor.lipschitz if self._anchor else 0)
        return self._family.bound * _top_eigenvalue(self._choose(batch)) + penalties

    def monotonicity(self) -> float | None:
        """The penalty's, which holds in every direction but the intercepts'."""
        return self.schema.l2 or None


class WorstSite(TableTask):
    """min over w, max over p in the simplex: Σ p_m f_m(w) − (penalty/2)‖p − 1/M‖² + (l2/2)‖w‖².

    The shares are 1/M, so site m holds M p_m f_m(w) and all of both penalties.
    """

    def _fill(self, operator: Tensors, z: Tensors, rows: Rows) -> None:
        p, own = z["site_weights"], list(self.schema.sites).index(self.site.name)
        loss = self._mean_loss(operator, z, rows, len(p) * p[own])
        operator["site_weights"][:] = self.settings.site_penalty * (p - 1 / len(p))
        operator["site_weights"][own] -= len(p) * loss


class Auc(TableTask):
    """The square-loss surrogate of AUC as a game (Ying, Wen and Lyu, 2016).

    With s = wᵀx and p the share of positives, min over w, a, b and max over α of the mean of
        (1 − p)((s − a)² − 2(1 + α)s)   on a positive row,
        p((s − b)² + 2(1 + α)s)         on a negative one,
    less p(1 − p)α². At the saddle, a and b are the two classes' mean scores and α = b − a.
    """

    def _fill(self, operator: Tensors, z: Tensors, rows: Rows) -> None:
        p, alpha, labels = self.schema.prior[1], z["alpha"][0], rows.targets
        scores, signs = self._scores(z, rows)[0], 1.0 - 2.0 * labels
        weights = (np.array([p, 1 - p]) * (2 / len(rows)))[labels]
        spread = weights * (scores - z["class_scores"][labels])
        weights *= signs
        operator["weights"][:] = rows.pull_back((spread + (1 + alpha) * weights)[None])
        operator["class_scores"][:] = -np.bincount(labels, spread, minlength=2)
        operator["alpha"][:] = 2 * p * (1 - p) * alpha - weights @ scores


def make_task(
    design: Design, settings: TableSettings, site: Site, parts: Mapping[str, Rows]
) -> Task:
    forms: dict[str, type[TableTask]] = {"loss": MeanLoss, "worst-site": WorstSite, "auc": Auc}
    return forms[design.schema.form](design, settings, site, parts)


def _top_eigenvalue(rows: Rows) -> float:
    """Of XᵀWX/n, with prior weights W and the intercept's ones in X, by power iteration."""
    roots = np.sqrt(rows.weigh(np.ones(len(rows))))
    direction, value = np.cos(np.arange(len(rows)))[None] + 1, 0.0
    for _ in range(200):
        direction = direction / norm(direction) * roots
        direction = (rows.scores(rows.pull_back(direction)) + direction.sum()) * roots
        last, value = value, norm(direction)
        if value - last <= 1e-6 * value:
            break
    return value / len(rows)
