"""The page as a whole: its sections in their order, and what confines it."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import cache, partial
from hashlib import sha256
from pathlib import Path

from tersefed_core.tables.page import FIRST_LINE, circumstances, curves, grids
from tersefed_core.tables.page.analysis import Analysis
from tersefed_core.tables.page.estimates import estimates, site_estimates
from tersefed_core.tables.page.markup import Child, Html, cut, h, join
from tersefed_core.tables.page.methods import paragraph
from tersefed_core.tables.page.wording import capital

FAULT = "This part could not be drawn"
_RESULTS = ("table_one", "survival", "medians", "log_rank", "random_effects", "joint_tests", "fit")
_PERFORMANCE = ("validation", "roc", "calibration", "penalty_path")
_BY_SITE = ("site_estimates", "heterogeneity")
_FOR_PROGRAMS = ("covariance", "at_risk", "clock", "log_rank_clock", "descriptives", "group_tests")
_DRAWS = {
    "table_one": grids.table_one,
    "fit": grids.fit,
    "survival": curves.survival,
    "roc": curves.roc,
    "calibration": curves.calibration,
    "penalty_path": curves.penalty_path,
    "site_estimates": site_estimates,
}
"""Any other exhibit is a plain table."""


@cache
def _style() -> str:
    return Path(__file__).with_name("report.css").read_text("utf-8")


def content_policy() -> str:
    """The page may use its own styles, and load or run nothing."""
    digest = b64encode(sha256(_style().encode()).digest()).decode()
    return f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"


def render(analysis: Analysis) -> str:
    name = cut(str(analysis.record["name"]), 200)
    sections = {title: body for title, parts in _sections(analysis) if (body := join(parts))}
    anchors = {title: title.lower().replace(" ", "-") for title in sections}
    links = (h("a", title, href=f"#{anchor}") for title, anchor in anchors.items())
    header = h(
        "header",
        h("h1", name),
        h("p.subject", _safely(_subject, analysis)),
        _safely(circumstances.at_a_glance, analysis),
        _safely(circumstances.cautions, analysis),
        h("nav", links, aria_label="Contents"),
    )
    main = (h("section", h("h2", t), body, id=anchors[t]) for t, body in sections.items())
    return "\n".join(
        [
            FIRST_LINE,
            '<html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{content_policy()}">',
            h("title", name),
            h("style", Html(_style())),
            f"</head>{h('body', header, h('main', main), _safely(_footer, analysis))}</html>\n",
        ]
    )


def _sections(analysis: Analysis) -> Iterator[tuple[str, Child]]:
    def part(draw: Callable[[Analysis], Child]) -> Html:
        return _safely(draw, analysis)

    def exhibits(*names: str) -> list[Html]:
        own = [analysis.exhibits[name] for name in names if name in analysis.exhibits]
        return [part(partial(_DRAWS.get(e.name, grids.listed), e)) for e in own if e.rows]

    def agreed(title: str, heading: str = "") -> Html:
        return part(partial(grids.agreed, title=title, heading=heading))

    placed = {*_RESULTS, *_PERFORMANCE, *_BY_SITE, *_FOR_PROGRAMS}
    others = [name for name in analysis.exhibits if name not in placed]
    titles = [table["title"] for table in analysis.record["agreement"]["tables"]]
    pair = join(exhibits("roc", "calibration"))
    steps = analysis.agreed("Rows")
    has_sites = steps and len(steps["columns"]) > 2
    counts = [agreed("Rows", "Used and lost at each step")]
    counts += [] if has_sites else [agreed("Sites", "At each site")]
    yield "Rows", [part(_count_of_rows), counts]
    yield "Results", [analysis.is_fit and part(estimates), exhibits(*_RESULTS, *others)]
    yield (
        "Performance",
        [
            exhibits("validation"),
            pair and h("div.pair", pair),
            exhibits("penalty_path"),
            part(grids.quality),
        ],
    )
    yield "Each site", exhibits(*_BY_SITE)
    yield "Notes", part(circumstances.notes)
    yield "Methods", part(_methods)
    yield "Variables", [agreed(title) for title in titles if title not in ("Rows", "Sites")]
    yield "The run", [part(circumstances.computation), h("h3", "The job"), part(circumstances.job)]


def _safely(draw: Callable[[Analysis], Child], analysis: Analysis) -> Html:
    """A fault in one part must not cost the user the result."""
    try:
        return join(draw(analysis))
    except Exception as error:
        return h(
            "p.caution", f"{FAULT} ({type(error).__name__}). The result's other files have it."
        )


def _subject(analysis: Analysis) -> str:
    of = f" of {analysis.outcome}" * bool(analysis.kind != "describe" and analysis.target)
    by = f", by {analysis.task['by']}" if analysis.task.get("by") else ""
    return capital(analysis.technique) + of + by


def _count_of_rows(analysis: Analysis) -> Html | None:
    if analysis.is_private:
        return h("p", "A differentially private run gives no exact count of rows.")
    note = next((note for note in analysis.notes if note.startswith("Rows: ")), None)
    return h("p", note.removeprefix("Rows: ")) if note and not analysis.agreed("Rows") else None


def _methods(analysis: Analysis) -> Child:
    hint = h("p.hint", "Written from this run's record, to be copied into a paper.")
    return hint, h("p.methods", paragraph(analysis))


def _footer(analysis: Analysis) -> Html:
    files = [*["coefficients"] * analysis.listed, *analysis.exhibits]
    listed = ", ".join(f"{name}.csv" for name in files)
    return h("footer", "Made by tersefed.", f" Every digit is in {listed}." * bool(files))
