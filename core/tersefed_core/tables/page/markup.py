"""HTML from elements. A plain string is always escaped, so users' text stays text."""

import re
from collections.abc import Iterable
from html import escape
from typing import TypeAlias

MAX_TEXT = 20_000
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Html(str):
    """Text that is markup already."""


Child: TypeAlias = "str | bool | Iterable[Child] | None"


def h(selector: str, *children: Child, **attributes: object) -> Html:
    """`selector` is like "td.figure". Children that are None or False are left out."""
    tag, *classes = selector.split(".")
    given = {"class": " ".join(filter(None, classes)) or None, **attributes}
    spelled = "".join(
        f' {name.replace("_", "-")}="{_text(str(value))}"'
        for name, value in given.items()
        if value is not None
    )
    return Html(f"<{tag}{spelled}>{join(children)}</{tag}>")


def join(child: Child) -> Html:
    if isinstance(child, str):
        return child if isinstance(child, Html) else Html(_text(child))
    return Html("".join(map(join, child)) if isinstance(child, Iterable) else "")


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _text(text: str) -> str:
    """Control characters could reverse the figures beside a name."""
    return escape(_CONTROL.sub(" ", cut(text, MAX_TEXT)))
