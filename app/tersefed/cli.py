"""The `tersefed` command."""

import logging
import os
import signal
import sys
import traceback
import warnings
from functools import partial
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tersefed.logs import logs_json
from tersefed_core.errors import DataWarning, InputError, TersefedError, brief, printable

COMMANDS = {
    "On one machine": {
        "demo": "demo",
        "run": "local",
        "simulate": "local",
        "compare": "compare",
        "predict": "tables",
        "check": "tables",
        "codebook": "tables",
    },
    "Across machines": {
        "serve": "daemons",
        "invite": "operator",
        "worker": "daemons",
        "join": "daemons",
        "submit": "operator",
        "status": "operator",
        "export": "operator",
        "stop": "operator",
        "revoke": "operator",
        "dashboard": "dashboard",
    },
    "For a site's owner": {"site": "site"},
    "Maintenance": {
        "audit": "upkeep",
        "delete": "upkeep",
        "backup": "upkeep",
        "restore": "upkeep",
    },
}
"""Under each heading of the help, the commands and their modules in `commands/`."""


class _Headed(TyperGroup):
    """The command group, whose help lists the commands under headings."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for heading, names in COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(n, self.commands[n].get_short_help_str(200)) for n in names])


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("tersefed"))
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Fit one model to data that stays on several machines.

    Each machine with data is a site, and runs a worker. A coordinator combines the sites'
    answers. A job is a TOML file that says what to compute, and a run is one execution of a job.

    Start with `tersefed demo`. For a command's options and an example, add --help to it. Every
    option can also be an environment variable: --min-rows 20 is TERSEFED_MIN_ROWS=20.
    """


def build(wanted: str | None = None) -> Any:
    """Loads only the command that is `wanted`, or all if it is none of them."""
    app = typer.Typer(
        cls=_Headed,
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # plain help takes half the time
        pretty_exceptions_enable=False,
    )
    modules = {name: module for names in COMMANDS.values() for name, module in names.items()}
    for name in [wanted] if wanted in modules else modules:
        found = getattr(import_module(f"tersefed.commands.{modules[name]}"), name)
        if isinstance(found, typer.Typer):
            app.add_typer(found, name=name)
        else:
            app.command(name)(found)
    group: Any = typer.main.get_command(app)
    _polish(group)
    return group


def _polish(group: Any) -> None:
    for command in group.commands.values():
        command.help = command.help.replace("Example:", "\b\nExample:")  # never wrapped
        if isinstance(command, TyperGroup):
            _polish(command)
        for parameter in command.params:
            if parameter.opts[0].startswith("--"):
                parameter.envvar = "TERSEFED_" + parameter.opts[0][2:].upper().replace("-", "_")
                parameter.show_envvar = False
            if (parameter.metavar or "").startswith("[NAME=]"):  # a path may hold spaces
                parameter.value_from_envvar = partial(_one_value, parameter.envvar)


def _one_value(variable: str, context: object) -> list[str] | None:
    return [value] if (value := os.environ.get(variable)) else None


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # we explain its failures ourselves
    warnings.simplefilter("ignore", DataWarning)  # commands print these notes themselves
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        build(*sys.argv[1:2])(prog_name="tersefed")
    except TersefedError as error:
        _fail(error, 2 if isinstance(error, InputError) else 1)
    except OSError as error:
        _fail(error, 1)
    except MemoryError:
        remedy = "Use a smaller file, or give this command more memory."
        _fail(TersefedError(f"There is not enough memory. {remedy}"), 1)
    except ImportError as error:
        _fail(TersefedError(_explain_import(error)), 1)


def _explain_import(error: ImportError) -> str:
    """Names the outermost library that was being imported, as the cause may lie deep in it."""
    frames = traceback.walk_tb(error.__traceback__)
    modules = [*(str(frame.f_globals.get("__name__")) for frame, _ in frames), error.name or ""]
    packages = [module.partition(".")[0] for module in modules]
    own = [place for place, package in enumerate(packages) if package.startswith("tersefed")]
    library = next(filter(None, packages[own[-1] + 1 :]), "a library")
    return (
        f"Cannot import {library}: {brief(error).rstrip('.')}. Install the missing package, or "
        "install tersefed again in a new virtual environment."
    )


def _fail(error: Exception, code: int) -> None:
    text = f"{error} {getattr(error, 'detail', '')}".strip()
    if logs_json():
        logging.getLogger("tersefed").error("%s", text)
    else:
        print("error:", printable(text), file=sys.stderr)
    sys.exit(code)
