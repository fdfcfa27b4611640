"""A run's result, in memory and as a folder."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from inspect import currentframe
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tersefed_core.arrays import Array, Tensors
from tersefed_core.coordinator.record import Outcome, Record
from tersefed_core.documents import Document
from tersefed_core.errors import DataWarning, InputError, listing, suggest
from tersefed_core.results import CurvePoint, lists_coefficients, read_result, write_result

if TYPE_CHECKING:
    from tersefed_core.tables.exhibits import Exhibit
    from tersefed_core.tables.read.frames import Frame


@dataclass(frozen=True, repr=False)
class Result:
    """How a run ended, with its model and its curve.

    Example:
        result = tersefed.Result.load("result")
        print(result.status, result.notes, result.coefficients())
    """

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
        names = save(self, Path(folder), overwrite)
        _warn(renamings(Path(folder), names))

    @property
    def status(self) -> str:
        return str(self.record["status"])

    @property
    def message(self) -> str:
        return str(self.record["message"])

    @property
    def notes(self) -> list[str]:
        """All that the command prints beside the figures, the notes on the schema included."""
        notes = [*self.record["notes"], *self.record["agreement"]["notes"]]
        return list(dict.fromkeys([*notes, *_sites_left_out(self.record)]))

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
        file: "str | Path | Frame",
        *,
        site: str | None = None,
        keep: str | Sequence[str] = (),
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> dict[str, Array]:
        """Columns with one value for each of a table's rows.

        They are `prediction`, with `p_<label>` for each class; or `score` for the `auc` objective.
        Rows with a missing value or an unknown category are counted in a `DataWarning`.

        Args:
            file: The table: a path, or a pandas or Polars frame.
            site: Whose intercept and codes apply, where sites have their own.
            keep: Columns of the table, such as an identifier, to put first as text.
            encoding: The file's, if it is not UTF-8.
            sheet: The sheet to read, in a workbook.

        Example:
            pandas.DataFrame(result.predict("new.csv", keep="patient_id"))
        """
        from tersefed_core.tables.read.frames import is_frame
        from tersefed_core.tables.report.model import Model
        from tersefed_core.tables.report.predict import predict
        from tersefed_core.tasks.task import Site

        if not isinstance(file, str | PathLike) and not is_frame(file):
            raise InputError(f"predict takes a path or a data frame, not {type(file).__name__}.")
        table = Path(file) if isinstance(file, str | PathLike) else file
        if isinstance(table, Path) and not table.is_file():
            raise InputError(f"There is no file {file}. Check the path.")
        model = Model.from_document(self._require_fit())
        reader = Site(site or "", encoding=encoding, sheet=sheet)
        columns, notes = predict(model, table, reader, [keep] if isinstance(keep, str) else keep)
        _warn(notes)
        return columns

    def coefficient_table(self) -> dict[str, Array]:
        """The columns of coefficients.csv, in a form that `pandas.DataFrame` takes."""
        from tersefed_core.tables.report.coefficients import coefficient_table

        return coefficient_table(self._require_fit())

    def coefficients(self) -> dict[str, Any]:
        """Contrasts by term, in the data's own units. With many classes, each is a dict by label.

        A term that cannot be estimated may be NaN. `coefficient_table` has the reason.
        """
        table = self.coefficient_table()
        pairs = zip(table["term"], table["coefficient"].tolist(), strict=True)
        if "label" not in table:
            return dict(pairs)
        by_term: dict[str, Any] = {}
        for label, (term, value) in zip(table["label"], pairs, strict=True):
            by_term.setdefault(term, {})[label] = value
        return by_term

    @property
    def tables(self) -> list[str]:
        """The names that `table` takes. Each is NAME.csv in the result folder."""
        listed = lists_coefficients(Outcome(self.record, self.model))
        return [*["coefficients"] * listed, *exhibits(self)]

    def table(self, name: str) -> dict[str, Array]:
        """The columns of NAME.csv, in a form that `pandas.DataFrame` takes.

        Example:
            pandas.DataFrame(result.table("table_one"))
        """
        name = str(name).removesuffix(".csv")
        if name == "coefficients":
            return self.coefficient_table()
        self.require_model()
        if exhibit := exhibits(self).get(name):
            return exhibit.arrays()
        others = suggest(name, self.tables) if self.tables else "It has none."
        raise InputError(f"This result has no table '{name}'. {others}")

    def load_into(
        self, module: Any, check_frozen: bool = True, *, local: str | Path | None = None
    ) -> None:
        """Gives a torch module the trained tensors. Its other weights must be the sites'.

        `local` is the file in which one site has kept its own tensors.
        """
        from tersefed_core.tasks.pytorch.loading import load_into

        load_into(module, self.require_model(), check_frozen, Path(local) if local else None)

    def require_model(self) -> Document:
        if self.model is None:
            raise InputError(f"This run ended with no model. {self.message}")
        return self.model

    def _require_fit(self) -> Document:
        from tersefed_core.tables.exhibits import UNFITTED

        if (kind := self.require_model().fields.get("kind")) in UNFITTED:
            raise InputError(
                f"A {kind} job fits no model, so it has no coefficients and predicts nothing. "
                f"Result.table gives its tables: {listing(self.tables)}."
            )
        return self.require_model()

    def __repr__(self) -> str:
        from tersefed_core.tables.exhibits import is_unfitted

        work = listing(self.tables) if is_unfitted(self.record) else f"{self.rounds} rounds"
        return f"<Result {self.status}: {work or 'no tables'}, {self.bytes:,} bytes>"

    def _repr_html_(self) -> str:
        from tersefed.notebook import result_html

        coefficients = self.coefficient_table() if "coefficients" in self.tables else None
        return result_html(self.record, self.notes, coefficients, exhibits(self))


def exhibits(result: Result) -> "dict[str, Exhibit]":
    from tersefed_core.tables.exhibits import exhibits_of

    return exhibits_of(result.model) if result.model else {}


def save(result: Result, folder: Path, overwrite: bool) -> dict[str, str]:
    return write_result(folder, Outcome(result.record, result.model), result.curve, overwrite)


def renamings(folder: Path, names: dict[str, str]) -> list[str]:
    """A note on each file that did not get its usual name."""
    return [
        f"{folder / usual} is not part of an earlier result, so it was left alone. This "
        f"result's file is called {name} instead."
        for usual, name in names.items()
        if name != usual
    ]


def with_warnings(result: Result) -> Result:
    """A script prints no summary, so the notes on the schema and on its terms become warnings."""
    on_terms = result.model.fields.get("warnings", ()) if result.model else ()
    _warn([*result.record["agreement"]["notes"], *on_terms, *_sites_left_out(result.record)])
    return result


def _sites_left_out(record: Record) -> list[str]:
    by_reason = defaultdict(list)
    for site, reason in record["left_out"].items():
        by_reason[reason.rstrip(".")].append(site)
    return [
        f"Left out: the site {sites[0]}, as {reason}."
        if len(sites) == 1
        else f"Left out: {len(sites):,} sites ({listing(sites)}), each as {reason}."
        for reason, sites in by_reason.items()
    ]


def _warn(notes: Iterable[str]) -> None:
    """At the line of the user's own code."""
    frame, level = currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("tersefed"):
        frame, level = frame.f_back, level + 1
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=level)
