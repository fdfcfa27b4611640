"""The exchanges before round 1, from the sites' profiles to a schema.

| Query | Rows | Gives |
|---|---|---|
| `survey` | All with a target | The columns that can be used |
| `hashes`, `names` | The same | The levels and labels that reach the floor |
| `counts` | Those that the job uses | The levels that get a term, and the classes' shares |
| `means`, `spread` | The same | The moments of the numbers |

A formula adds `cells` beside the counts, `knots` beside the moments, and `powers` after them.

Each is a sum over the sites, so the floor applies to the pooled rows, wherever they lie.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import frexp, ldexp
from typing import cast

from tersefed_core.aggregation.fields import Dialogue, Reply
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, PacketError
from tersefed_core.tables.schema import (
    bases,
    cells,
    census,
    counts,
    groups,
    moments,
    survey,
    variables,
)
from tersefed_core.tables.schema.codings import ClashError
from tersefed_core.tables.schema.columns import Profiles, finish, gather, merge
from tersefed_core.tables.schema.description import Description, describe
from tersefed_core.tables.schema.indices import merge_indices
from tersefed_core.tables.schema.notes import Seen, odd_ways
from tersefed_core.tables.schema.profile import Profile, RowCounts
from tersefed_core.tables.schema.records import Record, Scope, Spelling, Way
from tersefed_core.tables.schema.sample import TARGET, LocalTable, Selection, input_key, role_key
from tersefed_core.tables.schema.schema import VERSION, Basis, Column, Schema
from tersefed_core.tables.schema.screening import choose, may_be_serial, screen, too_thin, without
from tersefed_core.tables.schema.target import (
    common_labels,
    gather_target,
    merge_target,
    require_classes,
    require_enough,
    with_classes,
)
from tersefed_core.tables.schema.together import TOGETHER, tell_together, together
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import fold


@dataclass(frozen=True)
class Negotiated:
    schema: Schema
    """But for the penalty and the objective."""
    selection: Selection
    profiles: Profiles
    """With the counts of the rows that are used."""
    description: Description
    seen: Sequence[Seen] = ()
    """The columns in the order of the files, and then the target."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The other columns, each with the reason."""


def negotiate(settings: TableSettings, profiles: Profiles) -> Dialogue[Negotiated]:
    """The coordinator's half."""
    talks = _Negotiation(settings, profiles)
    yield from talks.find_levels()
    try:
        talks.outline()
    except ClashError as clash:
        holders = yield from census.find_holders(talks.scope, clash.records)
        sites = [sorted(holders[own]) or ["another site"] for own in clash.records]
        raise InputError(clash.explain(sites)) from None
    return (yield from talks.conclude((yield from talks.count())))


def answer(table: LocalTable, topic: str, given: Document, secret: bytes) -> Reply:
    """A site's half."""
    answers: dict[str, Callable[[LocalTable, Document], Reply]] = {
        survey.SURVEY: survey.tell_survey,
        census.HASHES: partial(census.tell_hashes, secret=secret),
        census.NAMES: partial(census.tell_names, secret=secret),
        census.HOLDERS: census.tell_holders,
        counts.COUNTS: counts.tell_counts,
        moments.MEANS: moments.tell_means,
        moments.SPREAD: moments.tell_spread,
        cells.CELLS: cells.tell_cells,
        bases.KNOTS: bases.tell_knots,
        bases.POWERS: bases.tell_powers,
    }
    if topic == TOGETHER:
        return tell_together(partial(answer, table, secret=secret), given)
    if topic not in answers:
        raise PacketError("it is no query on tables that this version knows")
    return answers[topic](table, given)


def read_profile(document: Document) -> Profile:
    return Profile.model_validate(document.fields)


class _Negotiation:
    """The coordinator's steps, in their order. The first refuses what it can before any sum."""

    def __init__(self, settings: TableSettings, profiles: Profiles) -> None:
        self._settings, self._profiles = settings, profiles
        self._trainers = [site for site in profiles if site not in settings.holdout_sites]
        if not self._trainers:
            raise InputError("task.holdout_sites holds out every site. Leave some to train on.")
        self._floors = [own.min_count for own in profiles.values()]
        self._indices = merge_indices(settings, profiles, self._trainers)
        self._target = gather_target(settings, profiles)
        self._columns = [
            variables.with_declared(settings, own) for own in gather(settings, profiles)
        ]
        self._left_out: dict[str, str] = {}
        self._leave_out(screen(self._columns, profiles))
        self._groups = groups.gather(settings, profiles)
        names = [TARGET, *(column.name for column in self._columns), *map(role_key, self._groups)]
        self._inputs = variables.gather_inputs(settings, profiles)
        self.scope = Scope(columns=[*names, *(input_key(own.name) for own in self._inputs)])

    def find_levels(self) -> Dialogue[None]:
        profiles, shared = (
            self._profiles,
            list(enumerate([self._target, *self._columns, *self._groups.values(), *self._inputs])),
        )
        request = survey.Request(
            columns=self.scope.columns,
            serial=[n for n, own in shared if may_be_serial(own, profiles)],
            percent=[n for n, own in shared if any(v.unit == "%" for v in own.views.values())],
            zeros=len({own.indices.first for own in profiles.values() if own.indices}) > 1,
        )
        found = yield from survey.take_survey(request, profiles)
        merge_indices(self._settings, profiles, self._trainers, found.zeros)
        pairs = [place for place, own in enumerate(found.facts) if own.in_doubt]
        self.scope = Scope(columns=request.columns, pairs=pairs)
        records: dict[int, dict[Record, int]] = defaultdict(dict)
        for record, sites in (yield from census.take_census(self.scope, found.extent)).items():
            records[record.column][record] = sites
        self._target, *others = (
            replace(
                column,
                facts=found.facts[place],
                spellings={
                    own: n for own, n in records[place].items() if isinstance(own, Spelling)
                },
                ways={own: n for own, n in records[place].items() if isinstance(own, Way)},
            )
            for place, column in shared
        )
        self._columns, grouped = others[: len(self._columns)], others[len(self._columns) :]
        self._groups = dict(zip(self._groups, grouped, strict=False))
        self._inputs = grouped[len(self._groups) :]
        self._leave_out(choose(self._columns, profiles, max(self._floors)))

    def outline(self) -> None:
        self._columns.sort(key=lambda column: (fold(column.name), column.name))
        self._read, self._notes = variables.merge_inputs(self._settings, self._inputs)
        self._classes = merge_target(self._settings, self._target, max(self._floors))
        self._outlines = [merge(column) for column in self._columns]
        self._levels = groups.outline(self._settings, self._groups, self._profiles)

    def count(self) -> Dialogue[counts.Counts]:
        """Counts again if a label or a group has too few complete rows, as its rows then go too."""
        settings, drops = self._settings, self._settings.missing_rule == "drop"
        complete = [own.name for own in self._columns if drops and own.facts.missing]
        pairs = [n for n, own in enumerate([*self._columns, self._target]) if own.facts.is_pair]
        while True:
            classes = self._classes
            by_label = bool(classes.labels) and not classes.positive
            self._selection = Selection(
                complete=complete, target=classes.target if by_label else None, groups=self._levels
            )
            told = {"columns": self._outlines, "site_intercepts": settings.site_intercepts}
            outline = classes.model_copy(update=told | {"groups": self._levels})
            request = counts.Request(selection=self._selection, outline=outline, pairs=pairs)
            both = together(counts.take_counts(request, self._profiles), self._count_cells())
            found, self._cells = cast("tuple[counts.Counts, cells.Cells]", (yield from both))
            levels = groups.common(self._groups, self._levels, found.groups, min(self._floors))
            if levels != self._levels:
                self._levels = levels
                continue
            common = common_labels(classes, found, min(self._floors))
            if not by_label or common == classes.labels:
                require_classes(settings, classes, found, self._floors)
                return found
            self._classes = with_classes(settings, self._target, common, classes.target.aliases)

    def conclude(self, found: counts.Counts) -> Dialogue[Negotiated]:
        settings, schema = self._settings, self._classes
        profiles = {
            site: own.model_copy(
                update=found.sites[site].model_dump(include={*RowCounts.model_fields})
            )
            for site, own in self._profiles.items()
        }
        rows = sum(own.train_rows for own in profiles.values())
        finished, floor = self._finish(found), max(self._floors)
        terms = variables.expand(settings, self._columns)
        cells.require_floor(settings, self._cells, terms, rows, floor)
        values = {own.column.name: own.tally.values for own in finished[:-1] if own.tally}
        (moved, polynomials), splines = yield from together(
            self._with_polynomials(finished, rows),
            bases.find_knots(settings, self._selection, values, floor),
        )
        *seen, target = moved
        seen = variables.arranged(seen, terms, polynomials | splines)
        told = {
            "terms": variables.coded(settings, terms, [own.column for own in seen])
            if settings.model
            else None,
            "inputs": self._read,
            "version": VERSION,
            "target": target.column,
            "prior": (found.labels / rows).tolist(),
            "columns": [own.column for own in seen],
            "groups": self._levels,
            "indices": self._indices,
        }
        schema = schema.model_copy(update=told)
        seen = [*sorted(seen, key=lambda own: own.column.position), target]
        holders = yield from census.find_holders(self.scope, odd_ways(seen))
        description = describe(
            settings, schema, profiles, self._left_out, seen, found, holders, self._notes
        )
        return Negotiated(schema, self._selection, profiles, description, seen, self._left_out)

    def _count_cells(self) -> Dialogue[cells.Cells]:
        interactions = [own for own in variables.expand(self._settings, self._columns) if own[1:]]
        used = {name for term in interactions for name in term}
        pairs = (own for own in self._columns if own.facts.is_pair and own.is_number)
        request = cells.Request(
            selection=self._selection,
            columns=[own for own in self._outlines if own.name in used],
            pairs=[own.name for own in pairs if own.name in used],
            interactions=interactions,
        )
        rows = sum(own.usable for own in self._profiles.values())
        return cells.take_cells(self._settings, request, rows)

    def _with_polynomials(
        self, seen: list[Seen], rows: int
    ) -> Dialogue[tuple[list[Seen], dict[str, Basis]]]:
        seen = yield from self._with_moments(seen, rows)
        columns = [own.column for own in seen[:-1]]
        found = yield from bases.find_polynomials(self._settings, self._selection, columns, rows)
        return seen, found

    def _finish(self, found: counts.Counts) -> list[Seen]:
        """The columns that stay, and then the target."""
        seen, thin, floors = [], {}, self._floors
        for place, (shared, outline) in enumerate(zip(self._columns, self._outlines, strict=True)):
            tally = found.columns[place]
            if reason := too_thin(outline, tally, floors):
                thin[shared.name] = reason
                continue
            column = finish(self._settings, shared, outline, tally, min(floors))
            constant = [site for site, own in found.sites.items() if place in own.constant]
            varies = len(column.known) > 1 and len(constant) < len(self._trainers)
            rare = tally.values - sum(n for n in tally.levels if n >= min(floors))
            seen.append(Seen(shared, column, tally, rare * column.other, constant * varies))
        self._leave_out(thin)
        target = self._classes.target
        if self._classes.labels or not self._settings.has_target:
            return [*seen, Seen(self._target, target)]
        require_enough(target.name, too_thin(target, found.columns[-1], floors))
        return [*seen, Seen(self._target, target, found.columns[-1])]

    def _with_moments(self, seen: list[Seen], rows: int) -> Dialogue[list[Seen]]:
        numbers = {
            n: own.tally for n, own in enumerate(seen) if own.column.levels is None and own.tally
        }
        last = len(seen) - 1
        names = [TARGET if place == last else seen[place].column.name for place in numbers]
        pooled = yield from moments.pool(self._selection, names, list(numbers.values()))
        for (place, tally), own in zip(numbers.items(), pooled, strict=True):
            column = seen[place].column
            if place == last and not own.deviation:
                raise InputError(
                    f"The target '{column.name}' never varies, so there is nothing to learn. "
                    "Check task.target."
                )
            # Missing numbers become the mean, and so add rows but no spread.
            deviation = own.deviation * (tally.values / rows) ** 0.5
            column = _standard(column, own.mean, deviation, exact=self._settings.l2 == 0)
            if place == last and not self._settings.scales_target:
                column = column.model_copy(update={"centre": 0.0, "scale": 1.0})
            seen[place] = replace(seen[place], column=column, constant=own.constant, moments=own)
        return seen

    def _leave_out(self, reasons: dict[str, str]) -> None:
        self._left_out |= reasons
        variables.require_named(self._settings, reasons)
        if not self._indices:
            self._columns = without(self._settings, self._columns, self._left_out)


def _standard(column: Column, mean: float, deviation: float, exact: bool) -> Column:
    """With no penalty any centre and scale give one fit, so `exact` picks some that round nothing.

    The scale is a power of two, and the centre a multiple of it. So one far row, which moves the
    mean by less than the deviation, costs the other rows no digits.
    """
    told = {"mean": float(mean), "scale": float(deviation)}
    if exact and deviation:
        scale = ldexp(1.0, frexp(deviation)[1])
        told |= {"scale": scale, "centre": round(2 * mean / scale) * scale / 2}
    return column.model_copy(update=told)
