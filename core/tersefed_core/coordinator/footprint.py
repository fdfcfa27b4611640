"""How much of the coordinator's memory a run will take, worked out before any is allocated."""

from collections.abc import Callable

from tersefed_core.coordinator.plan import Plan
from tersefed_core.errors import InputError
from tersefed_core.memory import safe_share, show_size

_OWN_BYTES = 150_000_000
"""The interpreter and its libraries, and the replies that wait in memory for their turn."""
_EXACT_HESSIANS = 12
"""The matrices alive at once while a task finishes a fit by Newton's steps."""
_BEST_MODELS = 2
"""The best so far, and the one before it, which a checkpoint may still be writing."""

Claim = Callable[[Plan], object]
"""Sets a plan's memory aside. Raises an InputError if it can never fit, or else NoRoomError."""


class NoRoomError(Exception):
    """Other runs hold the memory that this one needs, so it pauses until they end."""


def default_limit() -> int:
    """For all runs together: a safe share of what this machine or container has to spare."""
    share = safe_share()
    return max(share - _OWN_BYTES, share // 4)


def footprint(plan: Plan) -> int:
    """An upper estimate in bytes: the method's vectors and history, the best model and Hessians."""
    layout = plan.problem.layout
    best = _BEST_MODELS * layout.nbytes if plan.keeps_best else 0
    hessians = _EXACT_HESSIANS * 8 * layout.size**2 if plan.problem.finish_after else 0
    return plan.method.footprint() + best + hessians


def check_fits(plan: Plan, limit: int) -> int:
    """Returns the plan's footprint."""
    if (needed := footprint(plan)) > limit:
        raise InputError(
            f"A model of {plan.problem.layout.size:,} parameters needs about {show_size(needed)} "
            f"of the coordinator's memory with {plan.method.settings.name}, and runs may use "
            f"{show_size(limit)}. Use fewer features or labels, or a coordinator with more memory "
            "(`serve --max-memory`)."
        )
    return needed
