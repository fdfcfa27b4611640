"""The constants behind `step_size = "theory"`: given in the job, or asked of the sites."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import hypot, sqrt

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from tersefed_core.aggregation.fields import Extreme, Norm, Number, Sum
from tersefed_core.errors import InputError
from tersefed_core.methods.exchange import Answer, Ask, Broadcast, Script
from tersefed_core.methods.method import MethodSettings
from tersefed_core.tasks.agreement import Problem
from tersefed_core.tasks.task import Batch, Task

_USUAL: dict[str, Number] = {
    "lipschitz": Norm(),
    "batch_lipschitz": Norm(),
    "coded_lipschitz": Norm(),
    "lacks_lipschitz": Extreme(),
    "monotonicity": Sum(),
    "lacks_monotonicity": Extreme(),
}
CONSTANT_FIELDS = _USUAL | {"largest_lipschitz": Extreme()}
"""For `Method.fields`. The largest p_m·L_m is asked for only where a theorem has it."""


class TheorySettings(MethodSettings):
    """The keys of a method whose step size may come from its theorem."""

    lipschitz: PositiveFloat | None = None
    """An L that holds for every site's operator, and for every batch's."""
    monotonicity: NonNegativeFloat | None = None
    """The μ of the pooled operator."""


@dataclass(frozen=True)
class Constants:
    """Means over the sites. The papers have equal shares, so L_m is that of M·p_m·F_m."""

    lipschitz: float
    """The mean of L_m, which is an L for the pooled operator."""
    square: float
    """The mean of L_m²."""
    batch_square: float
    """The mean of L_{m,i}² over the sites and their batches. With no batches, that of L_m²."""
    coded_square: float
    """The same, with each site's term multiplied by its codec's q."""
    largest: float | None
    """The largest L_m, if it was asked for."""
    monotonicity: float
    """μ, or 0 if none is known."""


def ask_constants(
    settings: TheorySettings,
    problem: Problem,
    action: int,
    q: Callable[[str], float] = lambda site: 1.0,
    with_largest: bool = False,
) -> Script[Constants]:
    """The coordinator's half. Sites answer `action` with `tell_constants`, and apply nothing."""
    shares, given, mu = problem.shares, settings.lipschitz, settings.monotonicity
    if given is None or mu is None:
        fields = [*(CONSTANT_FIELDS if with_largest else _USUAL)]
        total = yield Ask(Broadcast(action), fields=fields, calls=0)
    if mu is None:
        mu = 0.0 if total["lacks_monotonicity"] else total["monotonicity"]
    if given is None:
        if total["lacks_lipschitz"]:
            raise InputError(
                'step_size = "theory" needs a Lipschitz constant, and the task at some site knows '
                'none. Give method.lipschitz, or use step_size = "auto".'
            )
        mean, most = total["lipschitz"].bound, total.fields.get("largest_lipschitz")
        roots = [total[name].likely for name in ("lipschitz", "batch_lipschitz", "coded_lipschitz")]
    else:
        mean, most, root = given, given * max(shares.values()), given * hypot(*shares.values())
        roots = [root, root, given * hypot(*(p * sqrt(q(site)) for site, p in shares.items()))]
    if not mean:
        raise InputError(
            'The operator is constant, so theory gives no step. Use step_size = "auto".'
        )
    square, batch_square, coded_square = (len(shares) * root**2 for root in roots)
    largest = None if most is None else len(shares) * most
    return Constants(mean, square, batch_square, coded_square, largest, mu)


def tell_constants(
    task: Task,
    batches: Sequence[tuple[Batch, float]] = (),
    q: float = 1.0,
    share: float | None = None,
) -> Answer:
    """A site's half. `batches` pairs each batch with the weight that its operator gets.

    The site's `share` is given where the largest constant was asked for.
    """
    whole, mu = task.lipschitz(), task.monotonicity()
    each = [(weight, task.lipschitz(rows)) for rows, weight in batches] or [(1.0, whole)]
    typical = sqrt(np.mean([(weight * (own or 0.0)) ** 2 for weight, own in each]))
    answer = Answer(
        lipschitz=whole or 0.0,
        batch_lipschitz=typical,
        coded_lipschitz=sqrt(q) * typical,
        lacks_lipschitz=whole is None or any(own is None for _, own in each),
        monotonicity=mu or 0.0,
        lacks_monotonicity=mu is None or mu < 0,
    )
    if share is not None:
        answer.fields["largest_lipschitz"] = share * (whole or 0.0)
    return answer
