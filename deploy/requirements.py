"""Prints what tersefed needs with some extras: requirements.py pyproject.toml parquet,stats"""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path(sys.argv[1]).read_text("utf-8"))["project"]
needed, extras = project["dependencies"], project["optional-dependencies"]
for name in sys.argv[2].replace(",", " ").split():
    if name not in extras:
        sys.exit(f"EXTRAS names {name!r}, which is not an extra. Choose from {', '.join(extras)}.")
    needed += extras[name]
print(*needed, sep="\n")
