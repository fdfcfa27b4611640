"""Both halves of a job of Kaplan-Meier curves. It needs little but the set-up's pooled times."""

import numpy as np
from numpy.typing import ArrayLike

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Sum
from tersefed_core.arrays import Array, Vector
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, PacketError, listing
from tersefed_core.tables.exhibits import Exhibit, shown
from tersefed_core.tables.survival.agreement import SurvivalAgreement
from tersefed_core.tables.survival.clock import round_step
from tersefed_core.tables.survival.curves import Curve, at_risk
from tersefed_core.tables.survival.follow_up import MOVES, FollowUp, Move, Tally
from tersefed_core.tables.survival.log_rank import log_rank_sums, log_rank_test
from tersefed_core.tables.survival.site import SurvivalTask
from tersefed_core.tasks.agreement import Findings

LOG_RANK = "log-rank"
_MOST_LISTED, _MOST_GROUPS, _FEW_INTERVALS = 20_000, 200, 5


class CurvesTask(SurvivalTask):
    is_model = False

    def report(self, point: Vector, topic: str, given: Document) -> Reply:
        if topic != LOG_RANK or not self.keys.within_sites:
            raise PacketError("it is no query that this job has")
        rows, groups = self.exact, len(self.design.schema.groups["by"].known)
        self.site.require_memory(32 * groups * (self.rows + groups), "The log-rank test")
        cells = self.own_strata() * groups + rows.cells
        return log_rank_sums(FollowUp(cells, rows.times, rows.events, rows.entries).tally(), groups)


class CurvesAgreement(SurvivalAgreement):
    is_model = False

    def find_times(self) -> Dialogue[None]:
        if self.groups > _MOST_GROUPS:
            raise InputError(
                f"task.by makes {self.groups:,} groups, and at most {_MOST_GROUPS} get curves. "
                "Merge them with `recode` in [task.columns]."
            )
        return super().find_times()

    def export(self, point: Vector) -> Document:
        return Document(self.keys.to_fields())

    def adopt(self, model: Document) -> Vector:
        raise InputError("Kaplan-Meier curves cannot start from a model. Remove --init.")

    def conclude(self, point: Vector, spare_rounds: int) -> Dialogue[Findings]:
        tally, names = self.tally, self.levels[-1] if "by" in self.keys.groupings else ["all"]
        exits, events = tally[tally.series % MOVES != Move.ENTRY], tally.only(Move.EVENT)
        rows, observed = (
            np.bincount(own.cells % self.groups, own.rows, self.groups).astype(int)
            for own in (exits, events)
        )
        drawn, withheld, notes = self._to_draw(tally, names)
        parts = {
            name: drawn[drawn.cells % self.groups == place]
            for place, name in enumerate(names)
            if name not in withheld
        }
        curves = {name: Curve.of(own) for name, own in parts.items() if len(own)}
        found = np.array([curves[n].medians() if n in curves else [np.nan] * 3 for n in names])
        medians: dict[str, ArrayLike] = {"group": names, "rows": rows, "events": observed}
        tests, methods = [], [_CURVES + " Entry was delayed." * bool(self.keys.entry)]
        if self.groups > 1:
            sums = yield from self._log_rank(tally, notes)
            medians["expected_events"] = sums["expected"]
            tests = [self._test(observed, sums), *self._shared_clock()]
            methods.append(f"Groups were compared by the log-rank test{self._stratified}.")
        medians |= dict(zip(("median", "median_low", "median_high"), found.T, strict=True))
        caption = "An empty cell is a median or a bound that the curve does not reach."
        exhibits = [Exhibit.of("medians", "Median time to the event", medians, caption), *tests]
        if curves:
            exhibits += [_survival(curves, notes), _at_risk(parts, curves)]
        extras = shown(*exhibits, *self.clock_exhibits(), methods=methods + self.clock_methods())
        return Findings(notes=notes, extras=extras)

    @property
    def _stratified(self) -> str:
        return f", stratified by {' and '.join(self.keys.strata)}" * bool(self.keys.strata)

    def _to_draw(self, tally: Tally, names: list[str]) -> tuple[Tally, list[str], list[str]]:
        """The tally with an end to each cell's times, the groups that get no curve, and notes."""
        if not self.keys.clock:
            return tally, [], []
        clock, size = self.clock, self.cells
        ends, ticked = np.full(size, -np.inf), (clock.series % MOVES == Move.EVENT) & ~clock.is_last
        np.maximum.at(ends, clock.series[ticked] // MOVES, clock.slots.ends(clock.becomes[ticked]))
        late = np.isinf(tally.times)
        failed = late & (tally.series % MOVES == Move.EVENT)
        thin = np.unique(tally.cells[failed & np.isinf(ends[tally.cells])] % self.groups)
        for cell in np.flatnonzero(np.isinf(ends)):  # with no event it runs as long as the others
            ends[cell] = max(self.timing.fields["shared"][cell // self.groups], default=-np.inf)
        moved = np.where(failed, tally.series + Move.CENSORED, tally.series)
        drawn = Tally(moved, np.where(late, ends[tally.cells], tally.times), tally.rows)
        withheld, notes = [names[place] for place in thin], []
        if withheld:
            notes.append(
                f"No curve for {listing(withheld)}: on a coarse clock it needs at least "
                f"{self.floor} events{' in each stratum' * (size > self.groups)}. Merge groups, or "
                "remove task.clock, with the owners' consent."
            )
        if count := tally.rows[failed & ~np.isin(tally.cells % self.groups, thin)].sum():
            notes.append(
                "Each curve ends with its last full interval. Events that came later, and count "
                f"there as censored: {count:,}."
            )
        return drawn[np.isfinite(drawn.times)], withheld, notes

    def _log_rank(self, tally: Tally, notes: list[str]) -> Dialogue[dict[str, Array]]:
        if self.keys.within_sites:
            fields = {"expected": Sum((self.groups,)), "variance": Sum((self.groups,) * 2)}
            notes += ["The log-rank test has the exact times."] * bool(self.keys.clock)
            return (yield Query(LOG_RANK, fields, is_round=True, whole=True)).sums
        if self.keys.clock:
            shared = self.timing.fields["shared"]
            tally, intervals = _on_shared_ticks(tally, shared, self.groups), sum(map(len, shared))
            notes.append(
                "The log-rank test is on a coarser clock still, whose intervals each hold at least "
                f"{self.floor} events of every group that has so many. Intervals: {intervals:,}."
                + " With so few intervals, the test is only a rough guide."
                * (intervals < _FEW_INTERVALS * len(shared))
            )
        return log_rank_sums(tally, self.groups)

    def _shared_clock(self) -> list[Exhibit]:
        if not self.keys.clock or self.keys.within_sites:
            return []
        pairs = zip(
            self.cell_names(self.keys.shared_groupings[:-1]),
            self.timing.fields["shared"],
            strict=True,
        )
        rows = np.array([(name, tick) for name, own in pairs for tick in own[:-1]], object)
        columns = dict(zip(("stratum", "tick"), rows.reshape(-1, 2).T, strict=True))
        caption = "A coarsened time goes up to the next tick. All after the last are tied."
        return [Exhibit.of("log_rank_clock", "The clock of the log-rank test", columns, caption)]

    def _test(self, observed: Array, sums: dict[str, Array]) -> Exhibit:
        found = log_rank_test(observed, sums["expected"], sums["variance"])
        heads = "chi_squared", "degrees_of_freedom", "p_value"
        columns = {head: [value] for head, value in zip(heads, found, strict=True)}
        return Exhibit.of("log_rank", f"Log-rank test{self._stratified}", columns)


_CURVES = (
    "Survival was estimated by the Kaplan-Meier method, with 95% intervals from Greenwood's "
    "variance on the log scale."
)


def _on_shared_ticks(tally: Tally, shared: list[list[float]], groups: int) -> Tally:
    """Exits go up to the stratum's next shared tick. The last interval has no end."""
    times, exits = tally.times.copy(), tally.series % MOVES != Move.ENTRY
    for stratum, own in enumerate(shared):
        chosen, ticks = exits & (tally.cells // groups == stratum), np.append(own[:-1], np.inf)
        times[chosen] = ticks[np.searchsorted(ticks, times[chosen])]
    return Tally.of(tally.series, times, tally.rows)


def _survival(curves: dict[str, Curve], notes: list[str]) -> Exhibit:
    most = max(_MOST_LISTED // len(curves), 1000)
    listed = [vars(curve.thinned(most)) for curve in curves.values()]
    if any(len(curve.time) > most for curve in curves.values()):
        notes.append(
            f"survival.csv lists at most {most:,} of a curve's times, each with its exact figures "
            "and with all who left since the one before. The medians and the test rest on all."
        )
    columns = {
        "group": np.repeat(np.array([*curves], object), [len(own["time"]) for own in listed])
    }
    columns |= {name: np.concatenate([own[name] for own in listed]) for name in listed[0]}
    return Exhibit.of("survival", "Kaplan-Meier curves", columns, "With 95% intervals.")


def _at_risk(parts: dict[str, Tally], curves: dict[str, Curve]) -> Exhibit:
    end = max(float(curve.time[-1]) for curve in curves.values())
    step = round_step(end / 8 or 1.0)
    times = np.round(np.arange(int(end / step) + 1) * step, 12)
    columns = {
        "group": np.repeat(np.array([*curves], object), len(times)),
        "time": np.tile(times, len(curves)),
        "at_risk": np.concatenate([at_risk(parts[name], times) for name in curves]),
    }
    return Exhibit.of("at_risk", "Numbers at risk", columns)
