"""What a solver can ask a site about the shared point. A round's action is its number."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import ceil

from tersefed_core.aggregation.fields import Coded, Norm, Number, PerSiteNumber, Rounded, Sum
from tersefed_core.methods.constants import CONSTANT_FIELDS

ADAPTIVE = "rotate"
"""This codec, named with no bits, gets its bits round by round."""
FEWEST_BITS, PACKET_BITS, MOST_BITS = 2, 8, 24
"""Bits a value: the fewest worth a packet, the most in one, and the most in one answer."""

PASSES = ("change", "change_2", "change_3")
"""The change in the site's operator. Each further packet codes what the last left out."""
FIELDS: dict[str, Coded | Rounded | Number] = {
    **dict.fromkeys(PASSES, Coded()),
    "error": Norm(),  # of what the coordinator now holds of the site's operator
    "size": Sum(),  # the operator's norm
    "loss": Sum(),
    "own_loss": PerSiteNumber(),  # the worst-site weights depend on each site's
    **CONSTANT_FIELDS,
}


@dataclass(frozen=True)
class Question:
    """A request for the change in a site's operator, and for what else is wanted with it."""

    with_hessian: bool
    afresh: bool
    """The site forgets what it has sent, and sends its whole operator and that one's size."""
    with_loss: bool
    bits: int
    """The bits to code each value in, or 0 if no site's codec is adaptive or the sum is masked."""

    @cached_property
    def passes(self) -> tuple[str, ...]:
        return PASSES[: max(1, ceil(self.bits / PACKET_BITS))]

    @cached_property
    def extras(self) -> tuple[str, ...]:
        wanted = {"hessian": self.with_hessian, "size": self.afresh, "loss": self.with_loss}
        return tuple(name for name, asked in wanted.items() if asked)


_EITHER, _BITS = (False, True), (0, *range(FEWEST_BITS, MOST_BITS + 1))
QUESTIONS = [Question(*each) for each in product(_EITHER, _EITHER, _EITHER, _BITS)]
"""Those with no Hessian come first, as a number below 128 takes one byte."""
ACTIONS = {question: action for action, question in enumerate(QUESTIONS)}
OWN_LOSS, CONSTANTS = len(QUESTIONS), len(QUESTIONS) + 1
"""The two actions that ask for no operator."""
