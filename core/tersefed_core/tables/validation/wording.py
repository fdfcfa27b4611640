"""What a validated or lasso fit says of itself: notes, tables, and sentences for a paper."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from tersefed_core.arrays import Array
from tersefed_core.errors import listing
from tersefed_core.tables.exhibits import Exhibit, shown
from tersefed_core.tables.settings import SITE, TableSettings
from tersefed_core.tables.validation.keys import CV, DEFAULT_FOLDS
from tersefed_core.tables.validation.models import Models
from tersefed_core.tables.validation.newton import Fit
from tersefed_core.tables.validation.path import Path
from tersefed_core.tasks.agreement import Findings
from tersefed_core.tasks.metrics import Metrics

CONFIRMED = "The lasso's optimality conditions hold at this point."
UNSETTLED = "The lasso's steps did not settle. Look for a row with an extreme value, or raise l1."
OUT_OF_ROUNDS = "The rounds ran out before the lasso was fitted. Raise stop.rounds."
INCOMPLETE = "There is no validation, as not every site sent its last report. Run the job again."
FOLDS_UNSETTLED = (
    "There is no validation, as the fit of some fold did not settle. Look for a row with an "
    "extreme value, or use a penalty."
)
_NO_INFERENCE = (
    "The coefficients have no standard errors or p-values: the lasso shrinks them, and chose the "
    "terms on these same rows, so the usual ones would mislead."
)
_BY_CHANCE = 1e-3


def fold_names(models: Models, settings: TableSettings) -> list[str]:
    if settings.folds == SITE:
        return [models.oracle.dealing.wholly_in(fold)[0] for fold in models.folds]
    return [f"fold {fold + 1}" for fold in models.folds]


def one_value(settings: TableSettings, target: str, left_out: str) -> str:
    if not left_out:
        return f"The target '{target}' has the same value in every row, so nothing can predict it."
    remedy = "Use a number of folds" if settings.folds == SITE else "Shuffle the files' rows"
    return (
        f"Without {left_out}, the target '{target}' has the same value in every row, so that fold "
        f"has no model. {remedy}, or add rows."
    )


def on_folds(
    models: Models,
    settings: TableSettings,
    fits: Sequence[Fit],
    found: Findings,
    by_fold: list[Metrics],
) -> Findings:
    names, count = fold_names(models, settings), len(models.folds)
    if settings.folds == SITE:
        rows = models.oracle.moments.sums["rows"].round().astype(int).tolist()
        each = [_of_part(found.site_metrics.get(site, {})) for site in names]
        by_fold = [{"rows": n, **own} for n, own in zip(rows, each, strict=True)]
        head, labels, notes = "site", names, []
        how = f"leaving out each of the {count} sites in turn"
    else:
        head, labels = "fold", [str(fold + 1) for fold in models.folds]
        notes = _on_blocks(models, settings)
        how = (
            f"{count}-fold cross-validation, with blocks of neighbouring rows dealt to the folds "
            "at random within each site"
        )
    if opened := [name for name, fit in zip(names, fits, strict=True) if fit.is_open]:
        notes.append(
            f"Without {listing(opened)}, some term has no finite estimate. It got no weight if the "
            "other rows lack it, and a very large one if it separates them, which can make the cv "
            "loss large. Merge rare levels, or use a penalty."
        )
    every = [*by_fold, pooled := {"rows": models.rows, **_of_part(found.metrics)}]
    columns = {head: np.array([*labels, "(all)"], object)} | {
        name: np.array([own.get(name) for own in every], object)
        for name in pooled
        if any(name in own for own in by_fold)
    }
    caption = f"Each {head}'s rows are predicted by the model that was fitted to all the others."
    method = (
        f"The model was validated by {how}. Its performance was computed from the pooled held-out "
        "predictions. The coding of the predictors was fixed on all rows."
    )
    exhibit = Exhibit.of("validation", f"Validation by {head}", columns, caption)
    return Findings(notes=notes, extras=shown(exhibit, methods=[method]))


def on_lasso(models: Models, l1: float, point: Array, path: Path | None) -> Findings:
    l2, width = models.l2_for(l1), models.oracle.design.width
    name, terms = "elastic net" if l2 else "lasso", int(np.count_nonzero(point[:width]))
    penalty = f"l1 = {l1:.6g}" + f" and l2 = {l2:.6g}" * bool(l2)
    notes = [f"The {name} keeps {terms:,} of {width:,} terms, at {penalty}."]
    methods = [f"The {name} was used, with {penalty} on the standardised predictors."]
    exhibits = []
    if path:
        penalties, sparsest = path.penalties[: len(path.losses)], path.sparsest
        loss = "squared error" if models.oracle.family.quadratic else "deviance"
        notes.append(
            f"Of {len(penalties)} penalties, that has the least held-out {loss}. The largest l1 "
            f"within one standard error of it is {penalties[sparsest]:.6g}, which keeps "
            f"{path.terms[sparsest]:,}. As these folds chose l1, the cv metrics are a little "
            "optimistic."
        )
        if path.too_wide:
            notes.append(f"Smaller penalties would keep over {models.most_terms:,} terms.")
        methods.append(f"Of {len(penalties)} penalties, it had the least cross-validated {loss}.")
        columns = {"l1": penalties, "loss": np.array(path.losses)}
        columns |= {"standard_error": np.array(path.errors), "terms": np.array(path.terms)}
        columns["chosen"] = np.arange(len(penalties)) == path.chosen
        caption = (
            f"The loss is the mean held-out {loss}. The terms are those of the fit to all rows."
        )
        exhibits.append(Exhibit.of("penalty_path", "The choice of the penalty", columns, caption))
    extras = shown(*exhibits, methods=methods)
    return Findings({"l1": l1, "l2": l2, "terms": terms}, {}, [*notes, _NO_INFERENCE], extras)


def _on_blocks(models: Models, settings: TableSettings) -> list[str]:
    count, notes = len(models.folds), []
    if not settings.folds and count < DEFAULT_FOLDS:
        notes.append(f"There are {count} folds, as the sites are too small for more.")
    if chdtrc(count - 1, models.oracle.moments.imbalance()) < _BY_CHANCE:
        notes.append(
            "The folds differ in their mean target by more than chance, so the cv metrics may be "
            "too poor. A fold takes blocks of neighbouring rows, so this happens with small "
            "sites, or with small files that are sorted. Shuffle such files' rows, or use fewer "
            "folds."
        )
    if settings.cluster not in (None, SITE):
        notes.append(
            f"The folds do not keep the rows of one '{settings.cluster}' together, so the cv "
            "metrics may be too good for new clusters."
        )
    return notes


def _of_part(metrics: Metrics) -> Metrics:
    prefix = f"{CV}_"
    return {key.removeprefix(prefix): own for key, own in metrics.items() if key.startswith(prefix)}
