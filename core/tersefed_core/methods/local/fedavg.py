"""FedAvg, and two methods that each change one part of it."""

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
    proximal: NonNegativeFloat = 0.01
    """μ."""


class FedProx(LocalSteps[FedProxSettings]):
    """Li and others, 2020: each site minimises f_m(y) + (μ/2)‖y − x‖², and so stays near x."""

    Settings = FedProxSettings

    def correction(self, turn: Turn) -> Correction:
        return Correction(self.settings.proximal, anchor=self.layout.split(turn.replica["point"]))


class FedAdamSettings(LocalSettings):
    outer_step: PositiveFloat = 0.01
    momentum: Momentum = 0.9
    second_momentum: Momentum = 0.99
    adaptivity: PositiveFloat = 1e-3


class FedAdam(LocalSteps[FedAdamSettings]):
    """Reddi and others, 2021: Adam at the coordinator, with no correction of its bias.

    m ← β₁m + (1 − β₁)Δ,    v ← β₂v + (1 − β₂)Δ²,    x ← x + η m / (√v + τ)
    """

    Settings = FedAdamSettings

    def direction(self, change: Vector, state: State) -> Vector:
        settings, moments = self.settings, state.vectors
        beta1, beta2, tau = settings.momentum, settings.second_momentum, settings.adaptivity
        m = moments["mean"] = beta1 * moments.get("mean", 0.0) + (1 - beta1) * change
        v = moments["square"] = beta2 * moments.get("square", tau**2) + (1 - beta2) * change**2
        step: Vector = m / (np.sqrt(v) + tau)
        return step
