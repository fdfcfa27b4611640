"""Whether a run is masked: what the job asks for, and what the sites' owners allow."""

from collections.abc import Collection
from typing import Any

from tersefed_core.coordinator.cards import Cards
from tersefed_core.errors import InputError, listing
from tersefed_core.job import Job
from tersefed_core.methods import METHODS
from tersefed_core.methods.method import Method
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
                f"The run cannot be masked, as {reason}. Only masked sums leave "
                f"{listing(insisting)}. {remedy}, or ask the owners to start their workers with "
                "--allow-unmasked."
            )
        return reason
    if wish is True or insisting or was_masked or job.privacy.epsilon:
        return ""
    if not job.method.codec_of("default").startswith("shared"):  # which is made for masks
        if job.method.name != "auto" and METHODS.find(job.method.name).published:
            return f"the job names {job.method.name}, and every site allows that"
        if job.method.codecs():
            return "the job names a codec, and every site allows that"
    if method and not method.only_sums:
        return f"{method.settings.name} does not declare its fields as sums"
    return ""


def _bar(job: Job, members: Collection[str], cards: Cards) -> tuple[str, str] | None:
    """What rules masks out, and the remedy."""
    if job.privacy.secure_aggregation is False:
        return "the job turns masks off", "Remove privacy.secure_aggregation"
    if (rule := plain(str(getattr(job.method, "aggregate", "mean")))) != "mean":
        words = rule.replace("_", " ")
        return f"a {words} needs each site's own update", "Remove method.aggregate"
    if len(trainers := job.task.trainers(members)) == 1:
        return f"{trainers[0]} is the only site that trains", "Add a site"
    if keyless := cards.keyless(members):
        return f"the worker at {listing(keyless)} cannot mask", "Leave it out with sites.names"
    return None
