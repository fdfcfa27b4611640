"""A run's result, in memory and as a folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tersefed_core.arrays import Array, Tensors
from tersefed_core.coordinator.record import Outcome, Record
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.results import CurvePoint, read_result, write_result


@dataclass(frozen=True, repr=False)
class Result:
    record: Record
    """All that result.json holds."""
    model: Document | None
    curve: list[CurvePoint] = field(default_factory=list)
    """The rows of metrics.csv."""

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        outcome, curve = read_result(Path(folder))
        return cls(outcome.record, outcome.model, curve)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        write_result(Path(folder), Outcome(self.record, self.model), self.curve, overwrite)

    @property
    def status(self) -> str:
        return str(self.record["status"])

    @property
    def message(self) -> str:
        return str(self.record["message"])

    @property
    def rounds(self) -> int:
        return int(self.record["rounds"])

    @property
    def residual(self) -> float | None:
        residual: float | None = self.record["residual"]
        return residual

    @property
    def bytes(self) -> int:
        """Both directions, over all sites, set-up included."""
        return int(self.record["bytes_up"] + self.record["bytes_down"])

    @property
    def metrics(self) -> dict[str, float]:
        return dict(self.record["metrics"])

    @property
    def sites(self) -> dict[str, dict[str, Any]]:
        return dict(self.record["sites"])

    @property
    def tensors(self) -> Tensors:
        return self.require_model().arrays

    def predict(
        self,
        file: str | Path,
        *,
        site: str | None = None,
        keep: str | Sequence[str] = (),
        encoding: str | None = None,
    ) -> dict[str, Array]:
        """Columns with one value for each of the table's rows.

        They are `prediction`, with `p_<label>` for each class; or `score` for the `auc` objective.
        `site` picks an intercept, where each site has its own. `keep` names columns of the file,
        such as an identifier, to put before them as text.
        """
        from tersefed_core.tasks.tables.fitted.model import Model
        from tersefed_core.tasks.tables.fitted.predict import predict

        if not Path(file).is_file():
            raise InputError(f"There is no file {file}. Check the path.")
        model = Model.from_document(self.require_model())
        return predict(model, Path(file), site, encoding, [keep] if isinstance(keep, str) else keep)

    def coefficient_table(self) -> dict[str, Array]:
        """The columns of coefficients.csv, in a form that `pandas.DataFrame` takes."""
        from tersefed_core.tasks.tables.fitted.coefficients import coefficient_table

        return coefficient_table(self.require_model())

    def coefficients(self) -> dict[str, Any]:
        """By term, in the data's own units. With many classes, each is a dict by label."""
        table = self.coefficient_table()
        pairs = zip(table["term"], table["coefficient"].tolist(), strict=True)
        if "label" not in table:
            return dict(pairs)
        by_term: dict[str, Any] = {}
        for label, (term, value) in zip(table["label"], pairs, strict=True):
            by_term.setdefault(term, {})[label] = value
        return by_term

    def load_into(self, module: Any, check_frozen: bool = True) -> None:
        """Gives a torch module the trained tensors. Its other weights must be the sites'."""
        from tersefed_core.tasks.pytorch.loading import load_into

        load_into(module, self.require_model(), check_frozen)

    def require_model(self) -> Document:
        if self.model is None:
            raise InputError(f"This run ended with no model. {self.message}")
        return self.model

    def __repr__(self) -> str:
        return f"<Result {self.status}: {self.rounds} rounds, {self.bytes:,} bytes>"


Start = Result | str | Path
"""An earlier result, or its folder."""


def starting_model(init: Start | None) -> Document | None:
    if init is None:
        return None
    return (init if isinstance(init, Result) else Result.load(init)).require_model()
