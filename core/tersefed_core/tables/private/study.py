"""What a private job says of its columns. Nothing is learned from a file, not even a name."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, log10, sqrt

from tersefed_core.errors import listing, suggest
from tersefed_core.layout import Block, Layout
from tersefed_core.privacy.accountant import Mechanism
from tersefed_core.privacy.errors import PublicError
from tersefed_core.privacy.settings import Privacy
from tersefed_core.tables.codebook import Entry
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import Names, tidy
from tersefed_core.tasks.agreement import Table

MAX_FEATURES, MAX_LABELS = 1000, 100
_KEYS = {"kind", "target", "positive", "positive_above", "header", "decimal", "features", "ignore"}
_KEYS |= {"categorical", "reference", "columns", "missing", "on_missing", "holdout"}
_ROWS_TO_NOISE = 25
"""With these many, adult and wine gained about half of what the exact model gains on a guess."""
_DRAFT = "`tersefed codebook SAMPLE` drafts them from a sample or a dummy file"


@dataclass(frozen=True)
class Study:
    """The features are the numbers, then each category's levels and its `(other)`."""

    settings: TableSettings
    target: str
    numbers: list[str]
    categories: list[str]

    @classmethod
    def of(cls, settings: TableSettings) -> "Study":
        """Raises a PublicError where the job leaves anything to be found in the rows."""
        _require_supported(settings)
        names = Names(settings.columns)
        _require_known(settings)
        target, *features = map(names.spelling, [settings.target or "", *(settings.features or ())])
        if target in features:
            raise PublicError(f"'{target}' is the target. Take it out of task.features.")
        left_out = {target, *(names.names[n] for own in settings.ignore for n in names.find(own))}
        entries = {
            name: settings.entry_of(name, names)
            for name in features or names.names
            if name not in left_out
        }
        if not entries:
            raise PublicError(f"A private job's features are those in [task.columns]. {_DRAFT}.")
        coded = {names.names[n] for own in settings.categorical for n in names.find(own)}
        for name, entry in entries.items():
            if not entry.levels:
                _require_range(name, None if name in coded else entry)
        numbers = [name for name, entry in entries.items() if not entry.levels]
        study = cls(settings, target, numbers, [name for name in entries if name not in numbers])
        study._check()
        return study

    def _check(self) -> None:
        settings, entry = self.settings, self.entry(self.target)
        if self.is_linear:
            _require_range(self.target, entry)
        elif settings.positive_above is None:
            levels = self.levels(self.target)
            if not 2 <= len(levels) <= MAX_LABELS:
                raise PublicError(
                    f"In a private job, list the 2 to {MAX_LABELS} levels of '{self.target}' in "
                    "[task.columns], or give task.positive_above."
                )
            if settings.positive and not {*map(tidy, settings.positive)} < {*levels}:
                raise PublicError(
                    f"task.positive should be some of the levels of '{self.target}', and not all: "
                    f"{listing(levels)}."
                )
        for key in settings.reference:
            if any(self.names.means(key, name) for name in [*self.numbers, self.target]):
                raise PublicError(
                    f"task.reference names '{key}', which is not a category. Remove it."
                )
        for name in self.categories:
            if self.reference(name) not in self.levels(name):
                raise PublicError(
                    f"task.reference of '{name}' is not one of its levels in [task.columns]. "
                    "Choose one of those."
                )
        if self.width > MAX_FEATURES:
            raise PublicError(
                f"The codebook makes {self.width:,} features, and a private model has at most "
                f"{MAX_FEATURES:,}. Group levels with `recode`, or list fewer in task.features."
            )

    @cached_property
    def names(self) -> Names:
        return Names(dict.fromkeys([*self.settings.columns, self.target]))

    def entry(self, name: str, site: str | None = None) -> Entry:
        return self.settings.entry_of(name, self.names, site)

    def levels(self, name: str) -> list[str]:
        return [tidy(level) for level in self.entry(name).levels or ()]

    def reference(self, name: str) -> str:
        given = self.settings.reference.items()
        chosen = (tidy(level) for key, level in given if self.names.means(key, name))
        return next(chosen, self.levels(name)[0])

    def span(self, name: str) -> tuple[float, float]:
        """The middle of a number's range, and half of its width."""
        low, high = self.entry(name).range or (-1, 1)
        return low / 2 + high / 2, high / 2 - low / 2

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.categories, self.target]

    @property
    def is_linear(self) -> bool:
        return self.settings.kind == "linear"

    @cached_property
    def labels(self) -> list[str]:
        """Of two, the second is the positive one."""
        settings, levels = self.settings, self.levels(self.target)
        if self.is_linear:
            return []
        if settings.positive_above is not None or (settings.positive and len(levels) > 2):
            return ["no", "yes"]
        return sorted(levels, key=lambda level: level in map(tidy, settings.positive or ()))

    @cached_property
    def width(self) -> int:
        return len(self.numbers) + sum(len(self.levels(name)) + 1 for name in self.categories)

    @property
    def outputs(self) -> int:
        return len(self.labels) if len(self.labels) > 2 else 1

    @property
    def layout(self) -> Layout:
        """For numbers scaled to [−1, 1]. `means` fill in missing ones; the last is the target's."""
        shapes = {"weights": (self.width, self.outputs), "intercepts": (1, self.outputs)}
        blocks = {name: Block(shape) for name, shape in shapes.items()}
        return Layout(blocks | {"means": Block(len(self.numbers) + 1)})

    def describe(self) -> Table:
        lines = []
        for name in self.columns:
            levels, span = self.levels(name), self.entry(name).range
            values = listing(levels) if levels else "{:g} to {:g}".format(*span) if span else "any"
            kind = "target" if name == self.target else "category" if levels else "number"
            lines.append([name, kind, values])
        return Table("The codebook", ["column", "type", "values"], lines)

    def rows_needed(self, privacy: Privacy, excess: float = 1.0) -> int:
        """In all, for a model that is worth its ε. It has two digits, as it is a rule of thumb.

        `excess` is the sites' noise, over what one curator would add.
        """
        if privacy.min_rows is not None:
            return privacy.min_rows
        noise = Mechanism(*privacy.promise).multiplier * sqrt((self.width + 1) * self.outputs)
        rows = _ROWS_TO_NOISE * excess * noise / (1 - self.settings.holdout)
        return int(round(rows, 2 - ceil(log10(rows))))

    def shortage(self, privacy: Privacy, excess: float = 1.0) -> str:
        if privacy.min_rows:
            return f"privacy.min_rows asks for {privacy.min_rows:,}. Add sites, or lower that."
        return (
            f"At ε = {privacy.epsilon:g} this model needs about "
            f"{self.rows_needed(privacy, excess):,} rows, or it is mostly noise. Add sites, use "
            "fewer columns and levels, or raise privacy.epsilon. To run it anyway, set "
            "privacy.min_rows = 0."
        )


def _require_supported(settings: TableSettings) -> None:
    if settings.kind not in ("logistic", "linear"):
        raise PublicError(
            f'kind = "{settings.kind}" has no private method, and only "logistic" and "linear" '
            "tables have one. Use one of those, or remove privacy.epsilon."
        )
    given = settings.model_fields_set & settings.model_dump(exclude_defaults=True).keys()
    if keys := [f"task.{key}" for key in sorted(given - _KEYS)]:
        raise PublicError(
            f"A private job cannot have {listing(keys)}. Remove that, or privacy.epsilon."
        )
    if settings.on_missing == "indicator":
        raise PublicError('In a private job, task.on_missing is "mean" or "drop". Choose one.')
    if not settings.target:
        raise PublicError("A private job needs task.target, and a table with named columns.")


def _require_known(settings: TableSettings) -> None:
    """No site may say that it lacks a column, so a slip of the pen has to be caught here."""
    known = Names([*settings.columns, settings.target or "", *(settings.features or ())])
    for key, named in settings.named_columns().items():
        for name in (name for name in named if not known.find(name)):
            hint = suggest(name, known.names)
            # A column that the codebook lacks is not used, so to ignore it too does no harm.
            if hint.endswith("?") or (key != "ignore" and name not in settings.ignore):
                raise PublicError(
                    f"task.{key} has '{name}', which [task.columns] lacks. Correct or remove it. "
                    + hint
                )


def _require_range(name: str, entry: Entry | None) -> None:
    if not (entry and entry.range and 1e-100 < entry.range[1] - entry.range[0] < 1e100):
        raise PublicError(
            f"In a private job, '{name}' needs its levels, or a range of some width, in "
            f"[task.columns], as a private job may not work them out from the rows. {_DRAFT}."
        )
