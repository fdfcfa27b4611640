"""The constants behind `step_size = "theory"`: given in the job, or asked of the sites."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import hypot, sqrt

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from tersefed_core.aggregation.fields import Norm, Number, PerSiteNumber, Sum
from tersefed_core.errors import InputError, listing
from tersefed_core.methods.exchange import Answer, Ask, Broadcast, Script
from tersefed_core.methods.method import MethodSettings
from tersefed_core.tasks.agreement import Problem
from tersefed_core.tasks.task import Batch, Task

_USUAL: dict[str, Number] = {
    "lipschitz": Norm(),
    "batch_lipschitz": Norm(),
    "coded_lipschitz": Norm(),
    "lacks_lipschitz": PerSiteNumber(),  # in order to name those that do
    "monotonicity": Sum(),
    "lacks_monotonicity": Sum(),
}
CONSTANT_FIELDS = _USUAL | {"own_lipschitz": PerSiteNumber()}
"""For `Method.fields`. A site's own constant is asked for only where a theorem has the largest."""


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
        if silent := [site for site, lacks in total["lacks_lipschitz"].items() if lacks]:
            raise InputError(
                'step_size = "theory" needs a Lipschitz constant, and the task at '
                f'{listing(silent)} knows none. Give method.lipschitz, or use step_size = "auto".'
            )
        mean, own = total["lipschitz"].bound, total.fields.get("own_lipschitz")
        roots = [total[name].likely for name in ("lipschitz", "batch_lipschitz", "coded_lipschitz")]
    else:
        mean, own, root = given, dict.fromkeys(shares, given), given * hypot(*shares.values())
        roots = [root, root, given * hypot(*(p * sqrt(q(site)) for site, p in shares.items()))]
    if not mean:
        raise InputError('The operator is constant, so theory gives no step. Use "auto".')
    square, batch_square, coded_square = (len(shares) * root**2 for root in roots)
    largest = len(shares) * max(p * own[site] for site, p in shares.items()) if own else None
    return Constants(mean, square, batch_square, coded_square, largest, mu)


def tell_constants(
    task: Task,
    batches: Sequence[tuple[Batch, float]] = (),
    q: float = 1.0,
    with_largest: bool = False,
) -> Answer:
    """A site's half. `batches` pairs each batch with the weight that its operator gets."""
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
    if with_largest:
        answer.fields["own_lipschitz"] = whole or 0.0
    return answer
