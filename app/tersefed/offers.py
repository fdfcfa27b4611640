"""A worker's --task and --data, each of which may be given several times under a name."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from tersefed.plugins import load_task
from tersefed_core.errors import InputError
from tersefed_core.site.offer import UNNAMED, Offer
from tersefed_core.tasks.agreement import OFFERED_NAME, TaskFactory

T = TypeVar("T")


def from_options(texts: Iterable[str], option: str) -> dict[str, str]:
    """Each is NAME=VALUE, or a bare value. A file's own name may hold an equals sign."""
    pairs = []
    for text in texts:
        name, equals, value = text.partition("=")
        whole = text.rpartition(":")[0] if option == "--task" else text
        is_named = equals and OFFERED_NAME.fullmatch(name) and not Path(whole).exists()
        pairs.append((name, value) if is_named else (UNNAMED, text))
    return _checked(pairs, option)


def by_name(given: T | Mapping[str, T] | None, option: str) -> dict[str, T]:
    if isinstance(given, Mapping):
        return _checked(given.items(), option)
    return {} if given is None else {UNNAMED: given}


def _checked(pairs: Iterable[tuple[str, T]], option: str) -> dict[str, T]:
    named: dict[str, T] = {}
    for name, value in pairs:
        if name and not OFFERED_NAME.fullmatch(name):
            raise InputError(f"{option} has the name {name!r}. Use letters, digits, - and _.")
        if name.lower() in named or value == "":
            raise InputError(
                f"One {option} has no value, or two have the same name. Give each {option} its "
                "own name and a value, as NAME=VALUE."
            )
        named[name.lower()] = value
    return named


def load_offer(tasks: Mapping[str, TaskFactory | str], data: Mapping[str, str | Path]) -> Offer:
    loaded = {name: own for name, task in tasks.items() if (own := load_task(task))}
    return Offer(loaded, {name: Path(path) for name, path in data.items()})


def as_typed(offered: Mapping[str, str]) -> str | list[str] | None:
    """For the site's log."""
    if offered.keys() <= {UNNAMED}:
        return offered.get(UNNAMED)
    return [f"{name}={value}" for name, value in offered.items()]


def from_typed(typed: str | list[str] | None) -> dict[str, str]:
    if isinstance(typed, list):
        return {name: value for name, _, value in (own.partition("=") for own in typed)}
    return {UNNAMED: typed} if typed else {}
