"""The coordinator's side of a description. It has no model, so its last report is all of it."""

from typing import NoReturn

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.arrays import Vector
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.layout import Layout
from tersefed_core.tables.describe.figures import pool_figures
from tersefed_core.tables.describe.set_up import SetUp
from tersefed_core.tables.describe.table_one import exhibits
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tasks.agreement import (
    Agreement,
    Findings,
    Problem,
    Table,
    TaskSpec,
    shares_by_rows,
)

_MOST_ROUNDS = 21
"""The cells, the totals, the gaps, and the longest search for quantiles."""


class DescribeAgreement(Agreement):
    def __init__(self, settings: TableSettings, set_up: SetUp) -> None:
        assert isinstance(settings, TaskSpec)
        self._settings = settings
        shares = shares_by_rows(set_up.rows)
        problem = Problem(Layout({}), shares, set_up.rows, False, 0.0, finish_after=0)
        super().__init__(settings, problem, Document(set_up.outline.dump()))
        self._set_up, self.first_point = set_up, problem.layout.zeros()
        self.notes = set_up.description.for_result

    def saved(self) -> Document:
        return Document(self._set_up.dump())

    def describe(self) -> tuple[list[Table], list[str]]:
        return self._set_up.description.tables, self._set_up.description.notes

    def export(self, point: Vector) -> Document:
        """With no schema, whose means and levels are those of before any withholding."""
        return Document(self._settings.to_fields())

    def adopt(self, model: Document) -> NoReturn:
        raise InputError(
            'kind = "describe" fits no model, so it cannot start from one. Remove --init.'
        )

    def conclude(self, point: Vector, spare_rounds: int) -> Dialogue[Findings]:
        if spare_rounds < _MOST_ROUNDS:
            raise InputError(
                f"A description may take {_MOST_ROUNDS} rounds, and stop.rounds allows fewer. "
                "Remove stop.rounds."
            )
        own, rows = self._set_up, sum(self.rows.values())
        figures = yield from pool_figures(own.outline, rows, own.floor, own.known_gaps)
        return Findings(extras=exhibits(figures, own.outline.groups, own.floor, own.ungrouped))
