"""Any unbiased codec, made contractive."""

from functools import cached_property

from tersefed_core.arrays import Buffer, Vector
from tersefed_core.codecs.codec import Adding, Codec


class ScaledCompressor(Adding):
    """Q/q, for E‖Q(z)/q − z‖² ≤ (1 − 1/q)‖z‖²."""

    forms = ("contractive",)

    def __init__(self, unbiased: Codec) -> None:
        super().__init__("", unbiased.space, "contractive")
        self._unbiased, self.delta = unbiased, unbiased.q

    @cached_property
    def ratio(self) -> float:
        return self._unbiased.ratio

    def encode(self, vector: Vector, seed: int) -> Buffer:
        return self._unbiased.encode(vector, seed)

    def check(self, payload: Buffer, seed: int) -> None:
        self._unbiased.check(payload, seed)

    def add(self, payload: Buffer, seed: int, weight: float, total: Vector) -> None:
        self._unbiased.add(payload, seed, weight / self._unbiased.q, total)
