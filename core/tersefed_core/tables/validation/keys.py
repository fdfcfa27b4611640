"""What `folds` and `l1` go with, and what they show. No library is imported for this."""

from tersefed_core.tables.settings import SITE, TableSettings

DEFAULT_FOLDS = 10
CV = "cv"
"""The part of the metrics in which each row is predicted by the fit that left it out."""


def check_keys(settings: TableSettings) -> None:
    if settings.l1_ratio is not None and settings.l2:
        raise ValueError("l1_ratio sets l2 from l1, and l2 is given too. Keep one of the two")


def exposure(settings: TableSettings) -> tuple[str, str] | None:
    """The sums of all sites, less those of all but one, are that one's. No mask can hide them."""
    if settings.folds != SITE:
        return None
    return (
        'folds = "site" shows each site\'s own gradients and cross-tabs, and so its own fit',
        f"Use a number of folds, such as task.folds = {DEFAULT_FOLDS}",
    )


def has_folds(settings: TableSettings) -> bool:
    return bool(settings.folds) or settings.l1 == "auto"
