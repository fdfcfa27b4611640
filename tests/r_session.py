"""One R process for all tests, as its packages take seconds to load."""

import json
import subprocess
from itertools import count

import pandas as pd

LOOP = """
input <- file("stdin", "r")
while (length(path <- readLines(input, 1))) {
    found <- tryCatch(
        list(value = suppressMessages(source(path, local = new.env())$value)),
        error = function(e) list(error = conditionMessage(e))
    )
    text <- jsonlite::toJSON(found, digits = I(17), auto_unbox = TRUE, na = "null", force = TRUE)
    writeLines(text, paste0(path, ".json"))
    cat("\\n(done)\\n")
    flush(stdout())
}
"""


class R:
    def __init__(self, folder):
        self._folder, self._numbers = folder, count()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        (folder / "loop.R").write_text(LOOP)
        self._process = subprocess.Popen(["Rscript", folder / "loop.R"], text=True, **pipes)

    def __call__(self, code):
        """The value of the last expression, through JSON. Use as.list() to keep names."""
        script = self._folder / f"{next(self._numbers)}.R"
        script.write_text(code)
        print(script, file=self._process.stdin, flush=True)
        assert any(line == "(done)\n" for line in self._process.stdout), "R has ended"
        found = json.loads(script.with_suffix(".R.json").read_text())
        assert "error" not in found, found["error"]
        return found["value"]

    def frame(self, expression):
        """A data frame, such as "survival::lung"."""
        path = self._folder / f"{next(self._numbers)}.csv"
        self(f'write.csv({expression}, "{path}", row.names = FALSE, na = ""); 0')
        return pd.read_csv(path, keep_default_na=False, na_values=[""])

    def close(self):
        self._process.communicate()
