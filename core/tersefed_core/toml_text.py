"""TOML from anyone. tomllib's memory grows with the square of a dotted key, so that is bounded."""

import re
import tomllib
from typing import Any

from tersefed_core.errors import InputError

MAX_DEPTH = 32
MAX_KEYS = 50_000
"""Each part of a dotted key is one."""
MAX_WORD = 1000
"""Characters in a number, or in a key without quotes."""

# A closing mark is never needed, so that no text is scanned twice.
_TEXT_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]+|\\.|"(?!""))*"{0,5}'
    r"|'''(?:[^']+|'(?!''))*'{0,5}"
    r'|"(?:[^"\\\n]+|\\.)*"?'
    r"|'[^'\n]*'?"
    r"|#[^\n]*",
    re.DOTALL,
)
_WORD = re.compile(r"(^\[\[?)?([^=,\[\]{}\n]+)(=?)", re.MULTILINE)


def parse_toml(text: str, source: str) -> dict[str, Any]:
    """Raises TOMLDecodeError for bad TOML. `source` begins the message of any other refusal."""
    too_deep = InputError(f"{source} is nested too deeply: over {MAX_DEPTH} levels.")
    keys, bare = 0, _TEXT_OR_COMMENT.sub("_", text).replace(" ", "").replace("\t", "")
    for match in _WORD.finditer(bare):
        header, word, equals = match.groups()
        if (parts := word.count(".") + 1) > MAX_DEPTH:
            raise too_deep
        if len(word) > MAX_WORD:
            raise InputError(f"{source} has a key or a number of over {MAX_WORD:,} characters.")
        if (keys := keys + parts * bool(header or equals)) > MAX_KEYS:
            raise InputError(f"{source} has over {MAX_KEYS:,} keys. Put data in the sites' files.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
