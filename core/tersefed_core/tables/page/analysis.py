"""A result as the page's parts ask about it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tables.design.terms import Term
from tersefed_core.tables.exhibits import UNFITTED, Exhibit, exhibits_of
from tersefed_core.tables.report.coefficients import coefficient_table
from tersefed_core.tables.report.model import Model
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tasks import TASKS
from tersefed_core.tasks.agreement import TaskSpec

_KINDS = {
    "logistic": "logistic regression",
    "linear": "linear regression",
    "poisson": "Poisson regression",
    "cox": "Cox proportional-hazards regression",
    "kaplan-meier": "Kaplan–Meier curves",
    "describe": "descriptive statistics",
}


@dataclass(frozen=True)
class Analysis:
    record: Mapping[str, Any]
    model: Document
    listed: bool
    """Whether the result has a coefficients.csv."""

    @cached_property
    def estimates(self) -> Mapping[str, Array]:
        return coefficient_table(self.model) if self.listed else {}

    @cached_property
    def terms(self) -> list[Term]:
        return list(Model.from_document(self.model).design.terms)

    @cached_property
    def exhibits(self) -> dict[str, Exhibit]:
        return exhibits_of(self.model)

    @cached_property
    def _spec(self) -> TaskSpec:
        return TASKS.find(self.kind).model_validate(self.model.fields["task"])

    @property
    def task(self) -> dict[str, Any]:
        return dict(self.record["job"]["task"])

    @property
    def kind(self) -> str:
        return str(self.task["kind"])

    @property
    def is_fit(self) -> bool:
        return self.kind not in UNFITTED

    @property
    def schema(self) -> dict[str, Any]:
        return dict(self.model.fields.get("schema", {}))

    @property
    def labels(self) -> list[str]:
        return list(self.schema.get("labels", ()))

    @property
    def target(self) -> str:
        named = self.task.get("event") or self.schema.get("target", {}).get("name")
        return str(named or self.task.get("target", ""))

    @property
    def outcome(self) -> str:
        """What is modelled. Of two classes, it names the positive one."""
        if (threshold := self.task.get("positive_above")) is not None:
            return f"{self.target} above {threshold:g}"
        if len(self.labels) != 2:
            return self.target
        return f"{self.target} = {' or '.join(self.schema.get('positive') or self.labels[1:])}"

    @property
    def technique(self) -> str:
        name = _KINDS.get(self.kind, self.kind)
        if self.task.get("objective") == "auc":
            return "linear scoring for the highest AUC"
        if self.task.get("random_intercept"):
            name = f"mixed-effects {name}"
        if self.task.get("l1"):
            name = f"{'lasso' if self.task.get('l1_ratio', 1) == 1 else 'elastic-net'} {name}"
        return f"multinomial {name}" if len(self.labels) > 2 else name

    @property
    def privacy(self) -> dict[str, Any]:
        """Empty for a result from before there were masks."""
        return dict(self.record.get("privacy") or {})

    @property
    def has_exceptions(self) -> bool:
        """Whether the job itself shows more than masked sums do, with the owners' consent."""
        return bool(self._spec.exposure())

    @property
    def is_partly_masked(self) -> bool:
        """Whether a masked run had a sum of only one site."""
        return bool(self.privacy.get("exceptions")) and not self.privacy["secure_aggregation"]

    @property
    def is_private(self) -> bool:
        return bool(self.privacy.get("epsilon"))

    @property
    def is_whole(self) -> bool:
        """Whether the run did all that it set out to."""
        planned = self.is_private or not self.is_fit
        return bool(self.record["status"] in ("converged", *["finished"] * planned))

    @property
    def site_names(self) -> list[str]:
        """A member's copy has one entry for all the other sites."""
        return [site for site in self.record["sites"] if site not in self.record["left_out"]]

    @property
    def site_count(self) -> int:
        """Those that only tested the model are not among them."""
        held_out = self.task.get("holdout_sites", ())
        return int(self.privacy.get("sites") or len({*self.site_names} - {*held_out}))

    @property
    def rows(self) -> int | None:
        """Those that the estimates rest on. A private run counts none."""
        held_out, sites = self.task.get("holdout_sites", ()), self.record["sites"]
        counts = [sites[site]["rows"] for site in self.site_names if site not in held_out]
        return None if None in counts else sum(counts)

    @property
    def missing_rule(self) -> str:
        return cast(TableSettings, self._spec).missing_rule

    @property
    def filled(self) -> int | None:
        """How many rows had a value filled in, if the model file says."""
        return self.model.fields.get("filled")

    @property
    def all_sites_test(self) -> bool:
        """Whether each site had enough rows to hold some out."""
        if not (sites := self.agreed("Sites")):
            return True
        counts = (dict(zip(sites["columns"], row, strict=True)) for row in sites["rows"])
        return all(own.get("test rows", "0") != "0" for own in counts)

    @property
    def notes(self) -> list[str]:
        record, warnings = self.record, self.model.fields.get("warnings", ())
        return list(dict.fromkeys([*record["notes"], *record["agreement"]["notes"], *warnings]))

    def agreed(self, title: str) -> dict[str, Any] | None:
        """One of the tables that were shown before the first round."""
        return next((t for t in self.record["agreement"]["tables"] if t["title"] == title), None)
