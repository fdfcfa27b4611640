"""Picks a method for a problem, and says why."""

from tersefed_core.tasks.agreement import Problem

AUTOMATIC = "dp-sgd", "dp-descent", "fedavg", "adaptive", "lbfgs", "mixed-extragradient"
"""All that `choose` can give."""


def choose(problem: Problem) -> tuple[str, str]:
    if problem.privacy and problem.own_batch:
        return "dp-sgd", "the job is private, and the sites train a network"
    if problem.privacy:
        return "dp-descent", "the job is private"
    if problem.own_batch and problem.layout.is_game:
        return "fedavg", "the sites train a game with their own optimiser"
    if problem.own_batch:
        return "adaptive", "the sites train with their own optimiser"
    if problem.has_loss and not problem.layout.constrained:
        return "lbfgs", "the task minimises a loss with no constraints"
    if problem.has_loss:
        return "mixed-extragradient", "the task has constraints"
    return "mixed-extragradient", "the task is a game, or has an operator but no loss"
