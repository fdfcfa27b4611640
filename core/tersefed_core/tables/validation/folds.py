"""Which rows go to which fold. Both halves are here.

A fold takes whole blocks (schema/blocks.py), one from each stretch of a site's file, so a sorted
file is sampled evenly. Each site starts where the last one stopped, so small sites spread out.

The sums of all rows, less those without a fold, are the fold's. So a fold needs a second site's
rows to hide the first's. Each site checks that in the table of blocks, and checks its own entry.
Masks cancel only among sites that were told the same table.
"""

from collections.abc import Collection
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from tersefed_core.aggregation.fields import Dialogue, PerSite, Query, Reply
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, PacketError
from tersefed_core.seeds import derive_seed
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.inference.sums import IncompleteError
from tersefed_core.tables.schema.schema import Fields
from tersefed_core.tables.settings import SITE, TableSettings
from tersefed_core.tables.validation.keys import DEFAULT_FOLDS, has_folds
from tersefed_core.tasks.task import Site

BLOCKS = "blocks"
NO_FOLD = -1
"""What the fit to all rows leaves out."""
MOST_FOLDS = 200
_FEWEST_BY_DEFAULT = 3


class Blocks(Fields):
    blocks: Annotated[int, Field(ge=1, le=2**40)]


class Dealing(Fields):
    folds: Annotated[int, Field(ge=1, le=MOST_FOLDS)] = 1
    """One fold is none to leave out."""
    blocks: dict[str, PositiveInt] = Field(default_factory=dict)
    """Of each training site. Where the sites are the folds, each is one block."""

    @cached_property
    def _firsts(self) -> dict[str, int]:
        sites = sorted(self.blocks, key=lambda site: (self.blocks[site] >= self.folds, site))
        before = np.cumsum([0, *(self.blocks[site] for site in sites)]) % self.folds
        return dict(zip(sites, before.tolist(), strict=False))

    def folds_of(self, site: str) -> set[int]:
        turns = range(min(self.blocks.get(site, 0), self.folds))
        return {(self._firsts[site] + turn) % self.folds for turn in turns}

    def wholly_in(self, fold: int) -> list[str]:
        return [site for site, n in self.blocks.items() if n == 1 and self._firsts[site] == fold]

    def shuffled(self, site: str, seed: int) -> Array:
        """The fold of each of a site's blocks."""
        turns = np.arange(self.blocks[site])
        # Raw words, as NumPy keeps no other stream the same between its versions.
        draws = np.random.PCG64(derive_seed(seed, "folds", site)).random_raw(len(turns))
        order: Array = np.lexsort((draws, turns // self.folds))
        return np.asarray((self._firsts[site] + order) % self.folds)

    def most_shared(self) -> int:
        """The most folds, up to its own number, that each get rows of two sites. Or else 0."""
        counts = np.array([*self.blocks.values()])
        return max(k for k in range(self.folds + 1) if np.minimum(counts, k).sum() >= 2 * k)


def deal_folds(
    settings: TableSettings, trainers: Collection[str], is_round: bool
) -> Dialogue[Dealing]:
    """The coordinator's half."""
    if not has_folds(settings):
        return Dealing()
    if settings.folds == SITE:
        return Dealing(folds=len(trainers), blocks=dict.fromkeys(trainers, 1))
    told = PerSite(lambda own: Blocks.model_validate(own.fields).blocks)
    blocks = (yield Query(BLOCKS, {BLOCKS: told}, is_round=is_round, whole=True)).per_site[BLOCKS]
    if set(trainers).difference(blocks):
        raise IncompleteError
    total, folds = sum(blocks.values()), int(settings.folds or DEFAULT_FOLDS)
    if not settings.folds:
        shared = Dealing(folds=folds, blocks=blocks).most_shared()
        folds = shared if shared >= _FEWEST_BY_DEFAULT else max(min(folds, total), 2)
    if total < folds:
        raise InputError(
            f"{folds} folds are too many. A fold takes whole blocks of at least --min-rows rows, "
            f"and the sites have {total}. "
            + (f"Set task.folds = {total}." if total > 1 else "Add rows, or do without folds.")
        )
    return Dealing(folds=folds, blocks=blocks)


def tell_blocks(rows: Rows) -> Reply:
    return {BLOCKS: Document({BLOCKS: len(np.unique(rows.roles["block"]))})}


def assign(dealing: Dealing, settings: TableSettings, site: Site, rows: Rows) -> Array:
    """A site's half: the fold of each training row."""
    if not len(rows) or dealing.folds == 1:
        return np.zeros(len(rows), np.intp)
    by_site = settings.folds == SITE
    places = np.zeros(len(rows), np.intp)
    if not by_site:
        places = np.unique(rows.roles["block"], return_inverse=True)[1]
    most = MOST_FOLDS if by_site else int(settings.folds or DEFAULT_FOLDS * has_folds(settings))
    if dealing.blocks.get(site.name) != places.max() + 1 or dealing.folds > most:
        raise PacketError("its folds are not those of the job and of this site's blocks")
    others = site.partners or dealing.blocks.keys() - {site.name}
    if not by_site and dealing.folds_of(site.name).difference(*map(dealing.folds_of, others)):
        most = dealing.most_shared()
        site.require_consent(
            f"some of the {dealing.folds} folds hold none of "
            f"{'its partners' if site.partners else 'the other sites'}' rows, so their sums "
            "would be its own",
            f"Set task.folds = {most}" if 1 < most < dealing.folds else "Use fewer folds, or none",
        )
    folds: Array = dealing.shuffled(site.name, site.seed)[places]
    return folds
