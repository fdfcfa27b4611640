"""The range of indices that the sites' LIBSVM files share."""

import json
from collections.abc import Sequence

from tersefed_core.errors import InputError, listing
from tersefed_core.tables.read.libsvm import is_stray
from tersefed_core.tables.schema.columns import Profiles
from tersefed_core.tables.settings import TableSettings

_TELLING_ZEROS = 8
"""Sites with no index 0, where so many rows would be expected to have it, count from 1."""


def merge_indices(
    settings: TableSettings, profiles: Profiles, trainers: Sequence[str], zeros: int = 0
) -> tuple[int, int] | None:
    """For LIBSVM files: the first index, and one past the last. So many `zeros` have index 0."""
    sparse = {site: own.indices for site, own in profiles.items() if own.indices}
    if not sparse:
        return None
    if named := [site for site in profiles if site not in sparse]:
        raise InputError(
            f"The data is LIBSVM at {listing(sparse)}, but has named columns at "
            f"{listing(named)}. Use one form everywhere."
        )
    zero, one = ([site for site in sparse if sparse[site].first == first] for first in (0, 1))
    if zero and one:
        tops = [max(sparse[site].stop for site in sites) for sites in (zero, one)]
        rows = [sum(profiles[site].usable for site in sites) for sites in (zero, one)]
        missed = zeros * rows[1] / rows[0]
        if settings.zero_based or tops[1] == tops[0] + 1 or missed > _TELLING_ZEROS:
            raise InputError(
                f"The LIBSVM indices start at 0 at {listing(zero)}, and seem to start at 1 at "
                f"{listing(one)}. If so, set task.zero_based = {json.dumps(zero)}. If all sites "
                "count from 0, set task.zero_based = true."
            )
    *others, widest = sorted(trainers, key=lambda site: sparse[site].stop)
    stop = sparse[widest].stop
    if others and is_stray(stop, sparse[others[-1]].stop):
        raise InputError(
            f"The indices at {widest} reach {stop - 1:,}, and those elsewhere only "
            f"{sparse[others[-1]].stop - 1:,}. Number the features alike everywhere."
        )
    return min(sparse[site].first for site in trainers), stop
