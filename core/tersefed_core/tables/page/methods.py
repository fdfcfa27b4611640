"""A paragraph for a paper's methods. Each sentence is there only if the run bears it out."""

from collections.abc import Iterator

from tersefed_core.tables.exhibits import METHODS
from tersefed_core.tables.page.analysis import Analysis
from tersefed_core.tables.page.wording import number, plural, power, series
from tersefed_core.tables.settings import SITE

_MOST_NAMED = 12
_GROUPINGS = ("by", "strata", "cluster", "random_intercept", "folds")
_FILLED = (
    "A missing number was replaced by the mean over all sites{}, and a missing category formed a "
    "level of its own."
)


def paragraph(analysis: Analysis) -> str:
    own = analysis.model.fields.get(METHODS, ())
    parts = _setting(analysis), _sample(analysis), _model(analysis), own, _ending(analysis)
    return " ".join(dict.fromkeys(sentence for part in parts for sentence in part))


def _setting(analysis: Analysis) -> Iterator[str]:
    privacy, count = analysis.privacy, analysis.site_count
    names = [n for n in analysis.site_names if n not in analysis.task.get("holdout_sites", ())]
    named = len(names) == count <= _MOST_NAMED and not any(n.startswith("(") for n in names)
    yield (
        f"We analysed data from {plural(count, 'site')}{f' ({series(names)})' * named} by "
        "federated analysis with tersefed: the sites sent summary statistics to a coordinator, "
        "and no table of records."
    )
    if privacy.get("secure_aggregation"):
        fewest = privacy["fewest_in_a_sum"]
        over = f"all {count}" if fewest >= count else f"at least {fewest}"
        yield (
            "The statistics behind the results were combined by secure aggregation, so that "
            f"the coordinator received only their sums over {over} sites."
        )
        yield from _by_name(analysis)
    elif analysis.is_partly_masked:
        yield "Secure aggregation was used, but the coordinator saw some figures of single sites."
    else:
        yield "Secure aggregation was not used, so the coordinator saw each site's statistics."
    if analysis.is_private:
        yield (
            "The sites clipped each record's contribution and added Gaussian noise, which made the "
            f"whole analysis differentially private for each record (ε = {privacy['epsilon']:g}, "
            f"δ = {power(privacy['delta'])})."
        )
    if left_out := list(analysis.record["left_out"]):
        yield f"We had to leave out {plural(len(left_out), 'further site')} ({series(left_out)})."


def _by_name(analysis: Analysis) -> Iterator[str]:
    """What the masks did not hide."""
    task, sites = analysis.task, analysis.record["sites"].values()
    told = {
        "counts of records": not analysis.is_private,
        "measures of fit": any(own["metrics"] for own in sites),
        "estimates": task.get("site_estimates"),
    }
    if own := [what for what, was_told in told.items() if was_told]:
        yield f"Each site also reported its own {series(own)}."
    if (
        analysis.has_exceptions
        and analysis.kind in ("cox", "kaplan-meier")
        and not task.get("site_estimates")
    ):
        yield "With the owners' consent, sums were by event time, which can show single records."
    groupings = (task.get(key) for key in _GROUPINGS)
    if task.get("site_intercepts") or any(
        own == SITE or (isinstance(own, list) and SITE in own) for own in groupings
    ):
        yield "As the analysis was by site, some of the sums were one site's totals."


def _sample(analysis: Analysis) -> Iterator[str]:
    task = analysis.task
    if where := task.get("where"):
        yield f"Records were eligible if {where}."
    if analysis.is_fit and "indices" not in analysis.schema:
        yield from _missing(analysis)
    if share := task.get("holdout"):
        which = "The last" if task.get("holdout_rows") == "last" else "A random"
        but = ", except at sites with too few" * (not analysis.all_sites_test)
        yield f"{which} {100 * share:g}% of each site's records were held out for testing{but}."
    if held_out := task.get("holdout_sites"):
        yield f"The records of {series(held_out)} served only to test the model."
    if rows := analysis.rows:
        verb = "model was fitted to" if analysis.is_fit else "analysis included"
        yield f"The {verb} {plural(rows, 'record')}."


def _missing(analysis: Analysis) -> Iterator[str]:
    rule = analysis.missing_rule
    if analysis.is_private:
        filled = "A missing number was replaced by a noisy mean."
        yield "Records with a missing value were left out." if rule == "drop" else filled
    elif rule == "drop":
        yield "We analysed complete cases."
    elif analysis.filled != 0:
        yield _FILLED.format(", with an indicator that it was missing" * (rule == "indicator"))


def _model(analysis: Analysis) -> Iterator[str]:
    task = analysis.task
    if not analysis.is_fit:
        return
    outcome = f"the time to {analysis.target}" if analysis.kind == "cox" else analysis.outcome
    yield f"We modelled {outcome} by {analysis.technique}, {_terms(analysis)}."
    if task.get("site_intercepts"):
        yield "Each site had its own intercept."
    if offset := task.get("offset"):
        yield f"The offset was {offset}."
    if weights := task.get("weights"):
        yield f"Records were weighted by {weights}."
    if task.get("objective") == "worst-site":
        yield "The fit gave more weight to the sites at which the model did worst."
    if (l2 := analysis.schema.get("l2")) and not task.get("l1"):
        scale = "" if "indices" in analysis.schema else ", with numbers standardised"
        yield f"A ridge penalty of {number(l2)} on the mean loss shrank the coefficients{scale}."
    if "standard_error" in analysis.estimates:
        freedom = analysis.model.fields.get("degrees_of_freedom")
        by = f"Student's t distribution ({number(freedom)} df)" if freedom else "the Wald method"
        yield f"The 95% confidence intervals and two-sided P values of the terms are from {by}."


def _terms(analysis: Analysis) -> str:
    if formula := analysis.task.get("formula"):
        return f"with the terms {formula.rpartition('~')[2].strip()}"
    if indices := analysis.schema.get("indices"):
        return f"with {plural(indices[1] - indices[0], 'predictor')}"
    columns = sorted(analysis.schema.get("columns", ()), key=lambda own: own.get("position", 0))
    if not 0 < len(columns) <= 2 * _MOST_NAMED:
        return f"with {plural(len(columns), 'predictor')}"
    names = series([own["name"] for own in columns], len(columns))
    return f"with {names} as {'predictors' if columns[1:] else 'the predictor'}"


def _ending(analysis: Analysis) -> Iterator[str]:
    if not analysis.is_whole:
        yield "The computation did not converge, so the results are provisional."
    elif analysis.is_private:
        yield "The estimates hold that noise, so no confidence intervals or P values are given."
    elif analysis.is_fit and analysis.task.get("objective", "pooled") != "worst-site":
        tolerance = analysis.record["job"].get("stop", {}).get("tolerance") or 0
        within = f", to a relative tolerance of {power(tolerance)}," * (tolerance > 1e-6)
        yield f"The fit converged{within} to the solution that pooling the records would give."
