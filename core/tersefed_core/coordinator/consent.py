"""Whether a run is masked: what the job asks for, and what the sites' owners allow."""

from collections.abc import Collection, Mapping
from typing import Any

from tersefed_core.coordinator.cards import Cards
from tersefed_core.errors import InputError, listing
from tersefed_core.job import Job
from tersefed_core.methods import METHODS
from tersefed_core.methods.method import Method, MethodSettings
from tersefed_core.privacy.settings import MASKS_OFF, Privacy
from tersefed_core.sections import plain


def why_unmasked(
    job: Job,
    members: Collection[str],
    cards: Cards,
    was_masked: bool,
    method: Method[Any] | None = None,
) -> str:
    """Nothing if these members' sums are masked. Raises InputError if they can be neither."""
    wish, insisting = job.privacy.secure_aggregation, cards.insisting(members)
    if bar := _bar(job, members, cards):
        reason, remedy = bar
        if wish is True:
            raise InputError(f"The job asks for secure aggregation, but {reason}. {remedy}.")
        if insisting:
            raise InputError(
                f"The run cannot be masked, as {reason}. These sites send only masked sums: "
                f"{listing(insisting)}. {remedy}, or ask their owners to start the workers with "
                "--allow-unmasked."
            )
        return reason
    if insisting or was_masked or not job.privacy.leaves_masks_open:
        return ""
    if named := why_bytes_matter(job.method):
        return f"{named}, and every site allows that"
    if method and not method.only_sums:
        return f"{method.settings.name} does not declare its fields as sums"
    return ""


def why_bytes_matter(method: MethodSettings) -> str:
    """What in a job's [method] asks for so few bytes that masks are left off where they may be."""
    if method.codec_of("default").startswith("shared"):  # which is made for masks
        return ""
    if method.name != "auto" and METHODS.find(method.name).published:
        return f"the job names {method.name}"
    return "the job names a codec" if method.codecs() else ""


def bar_in_job(privacy: Privacy, method: Mapping[str, Any]) -> tuple[str, str] | None:
    """What in the job itself rules masks out, and the remedy. `method` is its [method]."""
    if privacy.secure_aggregation is False:
        return MASKS_OFF
    if (rule := plain(str(method.get("aggregate", "mean")))) != "mean":
        words = rule.replace("_", " ")
        return f"a {words:.20} needs each site's own update", "Remove method.aggregate"
    return None


def _bar(job: Job, members: Collection[str], cards: Cards) -> tuple[str, str] | None:
    """The same with these members."""
    if bar := bar_in_job(job.privacy, job.method.model_dump()):
        return bar
    if len(trainers := job.task.trainers(members)) == 1:
        return f"{trainers[0]} is the only site that trains", "Add a site"
    if keyless := cards.keyless(members):
        return f"the worker at {listing(keyless)} cannot mask", "Leave it out with sites.names"
    return None
