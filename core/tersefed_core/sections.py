"""The base of every table in a job file: strict about meaning, forgiving about spelling."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from tersefed_core.errors import InputError, suggest


def plain(word: str) -> str:
    """A key or a choice with letter case, spaces and the kind of dash taken out."""
    return word.strip().lower().replace("-", "_").replace(" ", "_")


class Section(BaseModel):
    """A table of a job file, which refuses unknown keys and suggests the nearest."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Any, where: str) -> Self:
        """Validates `values`, or names the first thing wrong with them. `where` is like "stop"."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = error.errors()
            key = problems[0]["loc"][:1]
            # A field with several allowed types fails once for each.
            reasons = dict.fromkeys(
                problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
                for problem in problems
                if problem["loc"][:1] == key
            )
            place = ".".join(filter(None, (where, *map(str, key))))
            if problems[0]["type"] == "missing":
                raise InputError(f"The job needs '{place}'. Add it to the job file.") from None
            given = f" = {problems[0]['input']!r:.60}" if key else ""
            reason = ", or ".join(reasons)
            reason += "" if reason.endswith((".", "?")) else "."
            raise InputError(f"In the job, {place or 'the top'}{given}: {reason}") from None

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        respelled, fields = {}, cls.model_fields
        for written, value in values.items():
            key = plain(str(written))
            if key in respelled:
                raise ValueError(f"'{key}' is given twice. Keep one")
            if key in fields:
                value = _respell_choice(key, value, fields[key].annotation)
            elif cls.model_config["extra"] == "forbid":
                raise ValueError(f"unknown key '{written}'. {suggest(key, fields)}")
            respelled[key] = value
        return respelled


def _respell_choice(key: str, value: Any, annotation: Any) -> Any:
    if not isinstance(value, str):
        return value
    choices = {plain(choice): choice for choice in _choices(annotation)}
    if plain(value) not in choices and get_origin(annotation) is Literal:
        raise ValueError(f"unknown {key} '{value}'. {suggest(value, choices.values())}")
    return choices.get(plain(value), value)


def _choices(annotation: Any) -> Iterator[str]:
    for argument in get_args(annotation):
        if get_origin(annotation) is not Literal:
            yield from _choices(argument)
        elif isinstance(argument, str):
            yield argument
