"""The page's styles and modules as text, for an HTML file that must need no other."""

import json
import re
from base64 import b64encode
from pathlib import Path

STATIC = Path(__file__).with_name("static")
_IMPORT = re.compile(r'(from|import) "(?:\./)?([\w-]+\.js)";')


def styles() -> str:
    sheets = re.findall(r'href="static/(css/[^"]+)"', _read("index.html"))
    return "".join(map(_read, sheets))


def import_map(script: str) -> str:
    """It lets an inline module import the files of static/js by their names, as "dom.js"."""
    urls: dict[str, str] = {}

    def add_imports_of(source: str) -> None:
        for _, name in _IMPORT.findall(source):
            if name not in urls:
                # A module with a data URL has no folder for "./" to mean.
                module = _IMPORT.sub(r'\1 "\2";', _read(f"js/{name}"))
                urls[name] = f"data:text/javascript;base64,{b64encode(module.encode()).decode()}"
                add_imports_of(module)

    add_imports_of(script)
    return json.dumps({"imports": urls})


def _read(name: str) -> str:
    return (STATIC / name).read_text("utf-8")
