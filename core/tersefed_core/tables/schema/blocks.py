"""Fixed blocks of a site's rows. A holdout takes whole ones, so two never differ by a few rows.

One set of blocks has to serve every job, or two jobs' blocks could overlap in all but one row. A
job can ask for the last rows, so a block is a run of neighbours in the file.
"""

import numpy as np

from tersefed_core.arrays import Array


def deal(usable: Array, floor: int) -> Array:
    """How many of the usable rows each block has, in the file's order.

    The cuts lie every `floor` rows from the file's end, whatever the job. Where the job cannot use
    every row, a cut is passed over until the block has `floor` rows that it can.
    """
    behind = np.cumsum(usable[::-1])
    cuts, total = [0], int(behind[-1])
    for rows in behind[max(floor, 1) - 1 :: max(floor, 1)].tolist():
        if min(rows - cuts[-1], total - rows) >= max(floor, 1):
            cuts.append(rows)
    return np.diff([*cuts, total])[::-1]


def last_blocks(sizes: Array, rows: float) -> Array:
    """Marks the blocks at the end that have the nearest to so many rows, and never all."""
    behind = np.cumsum(sizes[::-1])[:-1]
    chosen: Array = np.arange(len(sizes))[::-1] <= abs(behind - rows).argmin()
    return chosen


def random_blocks(sizes: Array, rows: float, seed: int) -> Array:
    """Marks one block in each stretch of the file, so that a sorted file is sampled evenly."""
    count = int(np.clip(round(rows / sizes.mean()), 1, len(sizes) - 1))
    starts = np.arange(count + 1) * len(sizes) // count
    # Raw words, as NumPy keeps no other stream the same between its versions.
    draws = (np.random.PCG64(seed).random_raw(count + 1) >> 1).astype(np.int64)
    chosen = np.zeros(len(sizes), bool)
    chosen[(starts[:-1] + draws[1:] % np.diff(starts) + draws[0] % len(sizes)) % len(sizes)] = True
    return chosen
