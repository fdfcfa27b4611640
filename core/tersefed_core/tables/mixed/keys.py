"""The keys that do not go with `random_intercept`. The settings refuse a penalty by themselves."""

from tersefed_core.tables.settings import SITE, TableSettings


def check_keys(settings: TableSettings) -> None:
    others = {
        "cluster": settings.cluster,
        'errors = "robust"': settings.errors == "robust",
        "folds": settings.folds,
        "site_estimates": settings.site_estimates,
    }
    for key, given in others.items():
        if given:
            raise ValueError(f"random_intercept does not go with {key}. Remove one of the two")
    if settings.site_intercepts and settings.random_intercept == SITE:
        raise ValueError(
            f'site_intercepts and random_intercept = "{SITE}" both give each site an intercept. '
            "Keep one"
        )
