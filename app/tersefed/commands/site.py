"""`site`: what a site's owner does with its state folder, whether or not the worker runs."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from tersefed_core.errors import InputError

site = Typer(
    help="""Look after one site, on its own machine.

    Example: tersefed site key --state site
    """,
    no_args_is_help=True,
    rich_markup_mode=None,
)

State = Annotated[Path, Option(metavar="DIR", help="The worker's state folder.")]


@site.command()
def key(state: State) -> None:
    """Print the line that partners put in their --partners file. It is no secret.

    Give it to them yourself, and not through the coordinator's operator.

    Example: tersefed site key --state site
    """
    from tersefed_core.masking.site_keys import key_line, own_key

    name = _name_of(state)
    print(key_line(name, own_key(state).public_key().public_bytes_raw()))


def _name_of(state: Path) -> str:
    from tersefed_proto.identity import IDENTITY_FILE, Identity

    if not (state / IDENTITY_FILE).exists():
        raise InputError(
            f"{state} holds no site. Give the worker's --state, or first enrol the site with "
            f"`tersefed join TOKEN --state {state}`."
        )
    identity = Identity.load(state / IDENTITY_FILE)
    if identity.role != "site":
        raise InputError(f"{state} has the role {identity.role}. Give the worker's --state.")
    return identity.name
