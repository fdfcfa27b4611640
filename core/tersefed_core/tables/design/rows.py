"""Rows of features, dense or sparse, with their targets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tersefed_core.arrays import Array

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

Matrix: TypeAlias = "Array | csr_array"
_BLOCK_ROWS = 1 << 15


@dataclass(frozen=True)
class Rows:
    features: Matrix
    targets: Array
    """Places among the labels, or standardised numbers."""
    roles: Mapping[str, Array] = field(default_factory=dict)
    """Each row's number for the job's `quantities`, and its group's for the job's `groupings`."""

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, batch: Array | slice) -> "Rows":
        roles = {role: values[batch] for role, values in self.roles.items()}
        return Rows(self.features[batch], self.targets[batch], roles)

    @property
    def prior_weights(self) -> Array | None:
        """How many times each row counts in the loss, if the job says. All are positive."""
        return self.roles.get("weights")

    def weigh(self, values: Array) -> Array:
        """`values`, whose last axis goes by row, times the prior weights."""
        return values if self.prior_weights is None else values * self.prior_weights

    def scores(self, weights: Array) -> Array:
        """XW, with one row for each output so that sums over the outputs run along memory."""
        if isinstance(self.features, np.ndarray):
            return np.asarray(weights.T @ self.features.T)
        return np.ascontiguousarray((self.features @ weights).T)

    def pull_back(self, slopes: Array) -> Array:
        """The gradient in W, from the gradient in the scores."""
        if isinstance(self.features, np.ndarray):
            return np.asarray(slopes @ self.features).T
        return np.asarray(self._transposed @ slopes.T)

    def group_sums(self, factors: Array, groups: int) -> Array:
        """Row i, times its factor, goes to group i mod `groups`, as neighbours are often alike.

        The sums end in a column for the intercept.
        """
        features, places = self.features, np.arange(len(self))
        sums = np.zeros((groups, features.shape[1] + 1), order="F")
        sums[:, -1] = np.bincount(places % groups, factors, groups)
        if not isinstance(features, np.ndarray):
            adding = type(features)((factors, (places % groups, places)), (groups, len(self)))
            sums[:, :-1] = (adding @ features).toarray()
            return sums
        for start in range(0, len(self), groups):
            part = features[start : start + groups]
            sums[: len(part), :-1] += part * factors[start : start + groups, None]
        return sums

    def dense(self) -> Array:
        """With a last column of ones."""
        own = self.features if isinstance(self.features, np.ndarray) else self.features.toarray()
        matrix = np.ones((len(self), own.shape[1] + 1), order="F")  # as the features lie
        matrix[:, :-1] = own
        return matrix

    @cached_property
    def blocks(self) -> list["Rows"]:
        """Views of the rows, short enough for their scores to stay in the cache."""
        if not isinstance(self.features, np.ndarray):
            return [Rows(self.features, self.targets, self.roles)]
        return [self[start : start + _BLOCK_ROWS] for start in range(0, len(self), _BLOCK_ROWS)]

    @cached_property
    def _transposed(self) -> "Array | csc_array":
        return self.features.T
