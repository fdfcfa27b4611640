"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

JobFile = Annotated[
    Path,
    Argument(metavar="JOB", help="The TOML file that says what to compute.", show_default=False),
]
RunId = Annotated[int, Argument(metavar="RUN", help="The run's number, as `status` shows it.")]
State = Annotated[
    Path,
    Option(
        metavar="DIR",
        help="Your state folder: the coordinator's own, or one made by `tersefed join`.",
        show_default=False,
    ),
]
OwnState = Annotated[
    Path,
    Option(
        "--state",
        metavar="DIR",
        help="The folder that keeps the identity and records. It is created if needed.",
    ),
]
Out = Annotated[
    Path, Option(metavar="DIR", help="Write the result to this folder.", show_default=False)
]
OptionalOut = Annotated[
    Path | None, Option("--out", metavar="DIR", help="Write the result to this folder.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an earlier result in the --out folder.")
]
Wait = Annotated[
    bool, Option("--wait", help="Wait until the run ends, even if the coordinator restarts.")
]
Sets = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="SECTION.KEY=VALUE",
        help="Change one key of the job, as in stop.rounds=50. Repeat for more keys.",
    ),
]
Init = Annotated[
    Path | None,
    Option(metavar="PATH", help="Start from the model in this result folder or state dict file."),
]
Curves = Annotated[
    Path | None,
    Option("--tensorboard", metavar="DIR", help="Also write TensorBoard logs to this folder."),
]
Files = Annotated[
    list[Path] | None,
    Option("--data", metavar="FILE", help="One site's data file. Repeat for each site."),
]
TaskName = Annotated[
    str | None,
    Option(
        "--task",
        metavar="MODULE:NAME",
        help="For a custom job, the function or class that builds the task, as in mytask.py:task.",
    ),
]
Plugins = Annotated[
    list[str] | None,
    Option(
        "--plugin",
        metavar="MODULE",
        help="Import this module or FILE.py, which adds methods or codecs.",
    ),
]
MinRows = Annotated[
    int, Option(min=1, metavar="N", help="Refuse to compute on fewer rows than this.")
]
MinCount = Annotated[
    int,
    Option(
        min=1,
        metavar="N",
        help="Do not report a category or a statistic that is based on fewer values than this.",
    ),
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="The text file's encoding, as in cp1252. Default: UTF-8."),
]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="The sheet to read, if the data is a workbook.")
]
Exclude = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="A column that no job may use. Repeat for each column."),
]
Join = Annotated[
    str | None,
    Option(
        metavar="TOKEN",
        help="The join token from `tersefed invite`. Only the first start needs it.",
    ),
]
JoinFile = Annotated[
    Path | None, Option(metavar="FILE", help="Read the join token from this file.")
]
Address = Annotated[
    str | None,
    Option(
        metavar="HOST:PORT",
        help="Reach the coordinator here, instead of at the address in the token.",
    ),
]
LogJson = Annotated[bool, Option("--log-json", help="Write each log line as a JSON object.")]
