"""Names to classes: built in, installed as entry points, or registered by a plug-in."""

from functools import cache
from pkgutil import resolve_name
from typing import Generic, TypeVar

from tersefed_core.errors import InputError, suggest

T = TypeVar("T")
_resolve = cache(resolve_name)


class Registry(Generic[T]):
    """Built-in entries are "module:Class" texts, so a process imports only what its job uses."""

    def __init__(self, noun: str, built_in: dict[str, str], entry_points: str = "") -> None:
        self._noun, self._group = noun, entry_points
        self._entries: dict[str, str | type[T]] = dict(built_in)
        self._built_in = set(built_in)

    def register(self, name: str, cls: type[T]) -> None:
        if name.lower() in self._built_in:
            raise InputError(f"'{name}' is a built-in {self._noun}. Give yours another name.")
        self._entries[name.lower()] = cls

    def canonical(self, name: str) -> str:
        """The registered spelling of `name`."""
        spellings = (name.strip().lower(), name.strip().lower().replace("_", "-"))
        if self._group and not self._entries.keys() & spellings:
            from importlib.metadata import entry_points

            for entry in entry_points(group=self._group):
                self._entries.setdefault(entry.name.lower(), entry.value)
        for spelling in spellings:
            if spelling in self._entries:
                return spelling
        hint = (
            " If it is your own, load it with --plugin, or install its package, on every machine."
            if self._group
            else ""
        )
        raise InputError(
            f"Unknown {self._noun} '{name}'. {suggest(spellings[0], self._entries)}{hint}"
        )

    def find(self, name: str) -> type[T]:
        entry = self._entries[self.canonical(name)]
        found: type[T] = _resolve(entry) if isinstance(entry, str) else entry
        return found
