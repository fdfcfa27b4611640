"""A run's end: whether the last model is the best one, and what went wrong if it is not."""

from collections.abc import Callable, Sequence

from tersefed_core.arrays import Vector
from tersefed_core.codecs.codec import Codec
from tersefed_core.errors import DivergedError, NonFiniteError
from tersefed_core.methods.ends import Lead
from tersefed_core.methods.exchange import Ask, Broadcast, Packet, Script
from tersefed_core.methods.local.actions import Action
from tersefed_core.methods.local.settings import LocalSettings, step_rule
from tersefed_core.methods.local.watch import ASTRAY, LIKELY, Watch


def judge(
    lead: Lead, way_to: Callable[[Vector], list[Packet]], keep_best: bool, advice: str
) -> Script[None]:
    """Notes a last model that is worse than an earlier one, or no better than the first.

    `way_to` gives the packets that lead from the last model to another, or very near it.
    """
    problem, watch = lead.problem, lead.state.typed(Watch)
    if problem.has_loss:
        lead.progress.loss = watch.loss = yield from _evaluate(Action.EVALUATE)
    # Otherwise the last round may just have met the sites whose losses are highest.
    if problem.has_loss or lead.sample == len(problem.shares):
        watch.require_below(ASTRAY)
    lead.progress.best_point = lead.state.point
    if watch.best_point is None or watch.loss is None or problem.layout.is_game:
        return
    last, best = watch.loss, watch.best_level
    worse = watch.is_above_best(last, LIKELY) if problem.has_loss else watch.has_worsened()
    if worse and problem.has_loss:
        # The best of many losses on a few rows may be luck, so both are taken again on more.
        last = yield from _evaluate(Action.COMPARE)
        best = yield from _evaluate(Action.COMPARE, way_to(watch.best_point))
        worse = last > best + watch.margin(best)
    if worse:
        earlier = f"the model after round {watch.best_round}" if watch.best_round else "the first"
        lead.note(
            f"The last model has a loss of {last:.3g}, and {earlier} had {best:.3g}. The result "
            f"holds the {'earlier' if keep_best else 'last'} one. {advice}"
        )
        lead.progress.loss = best if keep_best else last
        if keep_best and problem.has_loss:
            yield Ask(Broadcast(Action.ADOPT))
            lead.progress.best_point = lead.replica["point"]
        elif keep_best:
            lead.progress.best_point = watch.best_point
    elif problem.has_loss and watch.loss >= (watch.first_loss or 0.0):
        lead.note(
            f"Training did not lower the loss, which is {watch.loss:.3g}. Unless the first model "
            "was already trained, check that the learning rate is neither zero nor far too high."
        )


def step_back(lead: Lead, lossless: Codec, error: DivergedError) -> Script[str]:
    """Takes the run to its best model. Returns advice on the data if even that one meets a NaN."""
    watch = lead.state.typed(Watch)
    lead.observe(lead.state.point if watch.best_point is None else watch.best_point)
    if watch.level is not None:
        watch.level = watch.best_level
    if lead.progress.loss is not None:
        lead.progress.loss = watch.best_level
    yield Ask(Broadcast(Action.RESTORE, [lead.encode(lossless, lead.state.point)]))
    try:
        if isinstance(error, NonFiniteError):
            yield from _evaluate(Action.INSPECT)
    except NonFiniteError as again:
        return (
            f"The cause is the data or the loss, and not the learning rate: {again} without "
            "taking a step. Look there for missing or infinite values, and for a log or a root "
            "of zero."
        )
    return ""


def advice(settings: LocalSettings, watch: Watch, outer: bool) -> str:
    """`outer` is whether the coordinator's step went further than the sites' mean."""
    own = step_rule(settings) == "own" and settings.step_size == "auto"
    rate = "the learning rate of the task's optimiser" if own else "method.step_size"
    lossy = any(not spec.startswith("none") for spec in settings.codecs())
    if watch.mended and outer:
        remedy = "Lower method.momentum or method.outer_step" + ", or compress less" * lossy
        return f"The sites' steps lower the loss, but the coordinator's step overshoots. {remedy}."
    if watch.mended:
        remedy = "Compress less, or lower" if lossy else "Lower"
        return f"The sites' models do not average well. {remedy} {rate} or method.period."
    return f"The sites' own steps are too long. Lower {rate}, or scale the inputs and targets."


def _evaluate(action: Action, packets: Sequence[Packet] = ()) -> Script[float]:
    """A loss, over all sites at hand."""
    total = yield Ask(Broadcast(action, packets), fields=["loss"], counted=False)
    return float(total["loss"] / total.shares.sum())
