"""A site's half of a job with folds or the lasso."""

from functools import partial

from tersefed_core.aggregation.fields import Reply
from tersefed_core.arrays import Array, Vector
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.objectives.objectives import MeanLoss
from tersefed_core.tables.schema.together import TOGETHER, tell_together
from tersefed_core.tables.settings import SITE
from tersefed_core.tables.validation.assessment import BY_FOLD, tell_by_fold, tell_by_site
from tersefed_core.tables.validation.calibration import CALIBRATION, tell_calibration
from tersefed_core.tables.validation.derivatives import DERIVATIVES, FoldedRows
from tersefed_core.tables.validation.folds import BLOCKS, Dealing, assign, tell_blocks
from tersefed_core.tables.validation.keys import CV
from tersefed_core.tables.validation.moments import MOMENTS, tell_moments


class ValidationTask(MeanLoss):
    _folded: tuple[Dealing, FoldedRows] | None = None
    """Only to save time: every query holds its dealing."""

    def report(self, point: Vector, topic: str, given: Document) -> Reply:
        if topic == BLOCKS:
            return tell_blocks(self.parts["train"])
        if topic not in (MOMENTS, DERIVATIVES, TOGETHER):
            return super().report(point, topic, given)
        folded = self._fold(dealing := Dealing.model_validate(given.fields["dealing"]))
        if topic == MOMENTS:
            self.site.require_memory(100 * dealing.folds * self.design.size, "The folds' moments")
            return tell_moments(self._family, folded.rows, folded.folds, dealing.folds)
        if topic == DERIVATIVES:
            return folded.tell(given)
        if len(points := folded.read_points(given)) != dealing.folds:
            raise PacketError("it does not give one fit for each fold")
        parts = self._scored(point) | {CV: (folded.held_out_scores(points), folded.rows)}
        return tell_together(partial(self._judge, parts, folded.folds, dealing.folds), given)

    def _judge(
        self,
        parts: dict[str, tuple[Array, Rows]],
        folds: Array,
        count: int,
        topic: str,
        given: Document,
    ) -> Reply:
        if topic == CALIBRATION:
            return tell_calibration(self._family, *parts[CV], given)
        if topic == BY_FOLD and self.settings.folds == SITE:
            return tell_by_site(self._family, *parts[CV], self.site.floor.min_count)
        if topic == BY_FOLD:
            return tell_by_fold(self._family, *parts[CV], folds, count)
        return self._measured(topic, given, parts)

    def _fold(self, dealing: Dealing) -> FoldedRows:
        if not self._folded or self._folded[0].dump() != dealing.dump():
            rows = self.parts["train"]
            folds = assign(dealing, self.settings, self.site, rows)
            self._folded = dealing, FoldedRows(self.design, self._family, self.site, rows, folds)
        return self._folded[1]
