"""Picks a method for a problem, and says why."""

from tersefed_core.tasks.agreement import Problem

AUTOMATIC = (
    *("direct", "lbfgs", "mixed-extragradient"),
    *("adaptive", "fleet", "fedavg"),
    *("dp-sgd", "dp-descent"),
)
"""All that `choose` can give."""


def choose(problem: Problem, steered: bool = False, seldom: bool = False) -> tuple[str, str]:
    """A `steered` job has keys that only a method with rounds of its own can follow.

    `seldom` says that a site sits most rounds out, and that the broadcast's codec is open.
    """
    if problem.finish_after == 0:
        return "direct", "the task works out its answer from exact sums"
    if problem.prefers_direct and not steered:
        return "direct", "the model is small enough for exact Newton steps"
    if problem.privacy and problem.own_batch:
        return "dp-sgd", "the job is private, and the sites train a network"
    if problem.privacy:
        return "dp-descent", "the job is private"
    if problem.own_batch and problem.layout.is_game:
        return "fedavg", "the sites train a game with their own optimiser"
    if problem.own_batch and seldom:
        return "fleet", "the sites train with their own optimiser, and few are in each round"
    if problem.own_batch:
        return "adaptive", "the sites train with their own optimiser"
    if problem.has_loss and not problem.layout.constrained:
        return "lbfgs", "the task minimises a loss with no constraints"
    if problem.has_loss:
        return "mixed-extragradient", "the task has constraints"
    return "mixed-extragradient", "the task is a game, or has an operator but no loss"
