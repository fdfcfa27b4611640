"""How many threads the numerical libraries get, so that workers on one machine do not fight."""

import os

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
SHARING_CORES = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1"}
"""For a daemon that cannot know how many others run beside it.

Threads that spin as they wait make each daemon many times slower. OpenMP's, which are PyTorch's,
can sleep instead, and so keep every core. Those of NumPy's OpenBLAS always spin, so it gets one.
"""


def cores() -> int:
    """Those that this process may use, as `taskset` or a batch scheduler has set them."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def threads_per_site(sites: int) -> int:
    """`run` and `simulate` both use this, as a BLAS's rounding depends on its threads."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(given) if given.isdecimal() else cores() // sites)


def thread_environment(threads: int) -> dict[str, str]:
    return dict.fromkeys(THREAD_VARIABLES, str(threads))
