"""[task.columns]: what a study says about its columns, so that nothing has to be guessed."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tersefed_core.sections import Section
from tersefed_core.tables.spelling import tidy


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _values(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else _values(value)


Text = Annotated[str, BeforeValidator(_text)]
Texts = Annotated[list[Text], BeforeValidator(_values)]
NameList = Annotated[list[Text], BeforeValidator(_names)]


class Entry(Section):
    """One column's entry. `sites` limits `recode`, `name` and `unit`; the rest hold everywhere."""

    levels: Annotated[Texts, Field(min_length=1)] | None = None
    """A category's values, taken literally. The first is the reference."""
    range: tuple[float, float] | None = None
    """A quantity's least and greatest possible value."""
    recode: dict[str, Text] = Field(default_factory=dict)
    """From a value in the file to the study's. An empty text is a missing value."""
    name: Text | None = None
    """What the file calls the column."""
    unit: Text | None = None
    """A sign or a word beside the numbers, which is dropped and does not scale them."""
    sites: Annotated[NameList, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.levels and (self.range or self.unit):
            raise ValueError(
                "levels are for a category, and a range or a unit is for a quantity. Keep one kind"
            )
        if self.range and self.range[0] > self.range[1]:
            raise ValueError("range is [least, greatest]. Swap the two")
        for level, count in Counter(map(tidy, self.levels or ())).items():
            if count > 1 or not level:
                raise ValueError(f"the level '{level}' is empty or listed twice. Take it out")
        if self.sites and not (self.recode or self.name or self.unit):
            raise ValueError(
                "sites applies only to recode, name and unit. Give one of those, or remove sites"
            )
        return self

    @property
    def is_quantity(self) -> bool:
        return bool(self.range or self.unit)


def entry_at(site: str | None, entries: Iterable[Entry]) -> Entry:
    """All that a column's entries say for one site. One that names sites outranks the others."""
    said: dict[str, Any] = {}
    for entry in sorted(entries, key=lambda entry: entry.sites is not None):
        applies = entry.sites is None or site in entry.sites
        keys = {"levels", "range", *(("name", "unit") if applies else ())}
        said |= entry.model_dump(include=keys, exclude_none=True)
        if applies:
            said["recode"] = said.get("recode", {}) | entry.recode
    return Entry(**said) if said else _SILENT


_SILENT = Entry.model_construct()
