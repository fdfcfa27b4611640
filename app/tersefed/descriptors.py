"""Room for a connection to each site. The usual soft limits, 256 and 1,024, leave too little."""

import sys
from contextlib import suppress

_AMPLE = 2**16


def raise_descriptor_limit() -> int:
    """As far as the hard limit allows. Returns how many this process may now have open."""
    if sys.platform == "win32":
        return _AMPLE
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _AMPLE if hard == resource.RLIM_INFINITY else min(hard, _AMPLE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    with suppress(ValueError, OSError):  # a sandbox may forbid it
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
