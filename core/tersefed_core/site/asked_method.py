"""Holds the method of a BEGIN to the job of the OPEN, which is what the owner has seen."""

from collections.abc import Collection, Mapping
from typing import Any

from tersefed_core.errors import InputError
from tersefed_core.methods.method import MethodSettings


def check_method(
    asked: Mapping[str, Any], given: MethodSettings, site: str, automatic: Collection[str]
) -> None:
    """The coordinator may fill in only what the job's [method] leaves open.

    `automatic` names the methods that it may choose for a job that names none.
    """
    name = asked.get("name", "auto")
    if given.name not in (automatic if name == "auto" else [name]):
        raise _refusal("name", name, given.name)
    wanted = type(given).parse({**asked, "name": given.name}, "method")
    pairs = {key: (getattr(wanted, key), getattr(given, key)) for key in wanted.model_fields_set}
    pairs["codec_up"] = wanted.codec_of(site), given.codec_of(site)
    for key, (own, other) in sorted(pairs.items()):
        if own not in (None, "auto", other):
            raise _refusal(key, own, other)


def _refusal(key: str, asked: object, given: object) -> InputError:
    return InputError(
        f"The job that the site was shown has method.{key} = {asked!r:.60}, but the coordinator "
        f"asks for {given!r:.60}. A site runs only the job in its log. Submit the job again with "
        "that value."
    )
