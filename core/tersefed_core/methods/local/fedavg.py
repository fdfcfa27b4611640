"""FedAvg, and two methods that each change one part of it."""

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from tersefed_core.arrays import Vector
from tersefed_core.methods.ends import State, Turn
from tersefed_core.methods.local.loop import LocalSteps
from tersefed_core.methods.local.settings import LocalSettings, Momentum
from tersefed_core.tasks.task import Correction


class FedAvg(LocalSteps[LocalSettings]):
    """McMahan and others, 2017: x ← x + Δ, which is the mean of the sites' models."""


class FedProxSettings(LocalSettings):
    """The keys of `fedprox`."""

    proximal: NonNegativeFloat = 0.01
    """μ."""


class FedProx(LocalSteps[FedProxSettings]):
    """Li and others, 2020: each site minimises f_m(y) + (μ/2)‖y − x‖², and so stays near x."""

    Settings = FedProxSettings

    def correction(self, turn: Turn) -> Correction:
        return Correction(self.settings.proximal, anchor=self.layout.split(turn.replica["point"]))


class FedAdamSettings(LocalSettings):
    """The keys of `fedadam`: η, β₁, β₂ and τ."""

    outer_step: PositiveFloat = 0.01
    momentum: Momentum = 0.9
    second_momentum: Momentum = 0.99
    adaptivity: PositiveFloat = 1e-3


@dataclass
class Moments:
    """FedAdam's m and v."""

    mean: Vector | None = None
    square: Vector | None = None


class FedAdam(LocalSteps[FedAdamSettings]):
    """Reddi and others, 2021: Adam at the coordinator, with no correction of its bias.

    m ← β₁m + (1 − β₁)Δ,    v ← β₂v + (1 − β₂)Δ²,    x ← x + η m / (√v + τ)
    """

    Settings = FedAdamSettings

    def direction(self, change: Vector, state: State) -> Vector:
        settings, moments = self.settings, state.typed(Moments)
        beta1, beta2, tau = settings.momentum, settings.second_momentum, settings.adaptivity
        m = 0.0 if moments.mean is None else moments.mean
        v = tau**2 if moments.square is None else moments.square
        moments.mean = beta1 * m + (1 - beta1) * change
        moments.square = beta2 * v + (1 - beta2) * change**2
        step: Vector = moments.mean / (np.sqrt(moments.square) + tau)
        return step

    def overshoots(self, state: State) -> bool:
        return True
