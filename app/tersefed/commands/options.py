"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

JobFile = Annotated[Path, Argument(metavar="JOB", help="The job's TOML file.", show_default=False)]
RunId = Annotated[int, Argument(metavar="RUN", help="The run's id.")]
State = Annotated[
    Path,
    Option(metavar="DIR", help="The folder that `serve` or a join token made.", show_default=False),
]
OwnState = Annotated[
    Path, Option("--state", metavar="DIR", help="Its own folder, which the first start makes.")
]
Out = Annotated[Path, Option(metavar="DIR", help="The folder for the result.", show_default=False)]
OptionalOut = Annotated[
    Path | None, Option("--out", metavar="DIR", help="The folder for the result.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a result that is in --out.")]
Wait = Annotated[bool, Option("--wait", help="Wait for the run to end, through any outage.")]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="SECTION.KEY=VALUE", help="Change one key of the job."),
]
Init = Annotated[
    Path | None,
    Option(metavar="PATH", help="Start from a result's folder, or a state dict's file."),
]
Curves = Annotated[
    Path | None, Option("--tensorboard", metavar="DIR", help="Write curves for TensorBoard too.")
]
Files = Annotated[
    list[Path] | None, Option("--data", metavar="FILE", help="One site's data; repeat for each.")
]
TaskName = Annotated[
    str | None,
    Option("--task", metavar="MODULE:NAME", help="Your own task; FILE.py:NAME works too."),
]
Plugins = Annotated[
    list[str] | None,
    Option("--plugin", metavar="MODULE", help="A module or FILE.py with methods or codecs."),
]
MinRows = Annotated[int, Option(min=1, metavar="N", help="Compute on no fewer rows.")]
MinCount = Annotated[
    int, Option(min=1, metavar="N", help="Report nothing that rests on fewer values.")
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The data's, if not UTF-8.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet to read, in a workbook.")]
Exclude = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="A column that no job may use; repeat for each."),
]
Join = Annotated[
    str | None,
    Option(metavar="TOKEN", help="A token from `invite`; only the first start needs it."),
]
JoinFile = Annotated[Path | None, Option(metavar="FILE", help="Read that token from a file.")]
Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="The coordinator's, in place of the token's.")
]
LogJson = Annotated[bool, Option("--log-json", help="Log one JSON object a line.")]
