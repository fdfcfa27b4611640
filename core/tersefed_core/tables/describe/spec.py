"""The keys of a job that describes the rows. Each end imports only its own side."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, NoReturn

from pydantic import Field, model_validator

from tersefed_core.aggregation.fields import Dialogue, Reply
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.sections import plain
from tersefed_core.tables.codebook import Text
from tersefed_core.tables.settings import SITE, TableSettings
from tersefed_core.tables.spec import TableSpec
from tersefed_core.tasks.agreement import Agreement, LocalData, Summary, TaskFactory
from tersefed_core.tasks.task import Site

_KEYS = {"kind", "by", "formula", "where", "features", "ignore", "categorical", "columns"}
_KEYS |= {"missing", "header", "sheet", "decimal", "skip_small_sites"}
_REMEDIES = {
    "target": "To compare its groups, name that column in `by`",
    "weights": "Its counts and tests are of rows. Remove the key",
    "on_missing": "It counts missing values. To leave such rows out, use `where`",
    "reference": "To order a column's levels, list them in [task.columns]",
}


class DescribeSpec(TableSpec):
    by: Annotated[Text, Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_no_model(cls, given: object) -> object:
        """Before the keys of a model are checked against each other."""
        for written, value in given.items() if isinstance(given, Mapping) else ():
            field = TableSettings.model_fields.get(key := plain(str(written)))
            usual = field and field.get_default(call_default_factory=True)
            if field and key not in _KEYS and value != usual and (key, value) != ("l2", 0):
                remedy = _REMEDIES.get(key, "It fits no model. Remove the key")
                raise ValueError(f'kind = "describe" takes no {key}. {remedy}')
        return given

    @property
    def groupings(self) -> dict[str, str]:
        return {"by": self.by} if self.by else {}

    @property
    def shared_groupings(self) -> tuple[str, ...]:
        return ("by",)

    def exposure(self) -> tuple[str, str] | None:
        if self.by == SITE:
            return 'by = "site" shows each site\'s own counts and means', "Change task.by"
        return None

    def private(self) -> NoReturn:
        raise InputError('kind = "describe" has no private method. Remove privacy.epsilon.')

    def open(self, site: Site, factory: TaskFactory | None) -> LocalData:
        from tersefed_core.tables.describe.sums import CODES, DescribeTask, tell_codes
        from tersefed_core.tables.local_data import opened, read
        from tersefed_core.tables.schema.sample import LocalTable

        table = LocalTable(read(self, site), self, site)
        data = opened(table, partial(DescribeTask, table, self.by == SITE))

        def answer(topic: str, given: Document, secret: bytes) -> Reply:
            return tell_codes(table, given) if topic == CODES else data.answer(topic, given, secret)

        return replace(data, answer=answer)

    def agree(self, summaries: Mapping[str, Summary], method: str) -> Dialogue[Agreement]:
        from tersefed_core.tables.describe.agreement import DescribeAgreement
        from tersefed_core.tables.describe.set_up import set_up

        return DescribeAgreement(self, (yield from set_up(self, summaries)))

    def restore(
        self, summaries: Mapping[str, Summary], saved: Document | None, method: str
    ) -> Agreement:
        from tersefed_core.tables.describe.agreement import DescribeAgreement
        from tersefed_core.tables.describe.set_up import SetUp

        assert saved
        return DescribeAgreement(self, SetUp.model_validate(saved.fields))
