"""A job's [privacy] section."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from tersefed_core.sections import Section

MASKS_OFF = "the job turns masks off", "Remove privacy.secure_aggregation"
"""The cause and the remedy, for whoever refuses such a job."""


class Privacy(Section):
    """A job's [privacy] section: masks, and differential privacy."""

    secure_aggregation: bool | Literal["auto"] = "auto"
    epsilon: Annotated[float, Field(ge=0.001, le=100)] | None = None
    """If given, the whole run is (ε, δ)-differentially private for each row."""
    delta: Annotated[float, Field(ge=1e-15, le=1e-3)] = 1e-9
    rows: PositiveInt | None = None
    """About how many rows the sites have in all. It is public, and nobody checks it."""
    min_rows: NonNegativeInt | None = None
    """The fewest rows that are worth the ε. The default depends on the model."""

    @model_validator(mode="after")
    def _needs_epsilon(self) -> Self:
        if self.epsilon is None and (self.rows or self.min_rows or self.delta != 1e-9):
            raise ValueError("delta, rows and min_rows need an epsilon. Add one, such as 1")
        return self

    @property
    def leaves_masks_open(self) -> bool:
        """Whether the method and the owners decide on masks. A private run has them if it can."""
        return self.secure_aggregation == "auto" and not self.epsilon

    @property
    def promise(self) -> tuple[float, float]:
        """The ε and δ of a private job."""
        assert self.epsilon is not None
        return self.epsilon, self.delta

    @property
    def rows_for_a_network(self) -> int:
        """A rule of thumb for the fewest from which even a small one learns anything."""
        return round(1000 / self.promise[0])
