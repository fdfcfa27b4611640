"""The pooled knots of ns(), and coefficients of poly() and scale(). Both halves are here.

As in R, they rest on every row that has the variable, even if the row lacks another. Rows outside
task.where, and test rows, have no say.
"""

from collections.abc import Mapping, Sequence
from math import sqrt

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Sum
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, PacketError
from tersefed_core.tables.formula.bases import recurrence
from tersefed_core.tables.notation.functions import Poly, Scale, Spline
from tersefed_core.tables.notation.syntax import Call
from tersefed_core.tables.schema.quantiles import pooled_quantiles, sorted_keys, tell_quantiles
from tersefed_core.tables.schema.sample import LocalTable, Selection
from tersefed_core.tables.schema.schema import Basis, Column, Fields
from tersefed_core.tables.settings import TableSettings

KNOTS, POWERS = "knots", "powers"


class Request(Fields):
    selection: Selection
    columns: list[str]


def find_knots(
    settings: TableSettings, selection: Selection, rows: Mapping[str, int], floor: int
) -> Dialogue[dict[str, Basis]]:
    """The coordinator's half. `rows` has each column's count of training values."""
    splines = {
        name: Spline.of(call) for name, call in _calls(settings, "ns").items() if name in rows
    }
    chances = {}
    for name, spline in splines.items():
        if rows[name] < floor * spline.df:
            raise InputError(
                f"{name} has too few rows between its knots (--min-count). Lower its df."
            )
        evenly = np.linspace(0, 1, spline.df + 1).tolist()
        chances[name] = [0, 1] * (not spline.boundary) + evenly[1:-1] * (not spline.knots)
    like = Query(KNOTS, {}, Document(Request(selection=selection, columns=list(splines)).dump()))
    found, bases = (yield from pooled_quantiles(list(chances.values()), like)), {}
    for (name, spline), quantiles in zip(splines.items(), found, strict=True):
        knots = [*(spline.boundary or []), *quantiles.tolist(), *(spline.knots or [])]
        low, high, *inner = knots
        if not low < high or not all(low < knot < high for knot in inner):
            raise InputError(
                f"The knots of {name} do not all lie within its boundary, as when many rows have "
                "the least value. Give other knots, as in ns(x, knots = c(1, 5))."
            )
        bases[name] = Basis(knots=[low, *inner, high])
    return bases


def find_polynomials(
    settings: TableSettings, selection: Selection, columns: Sequence[Column], rows: int
) -> Dialogue[dict[str, Basis]]:
    """The coordinator's half. The powers are taken about the means that `columns` have."""
    calls, bases = _calls(settings, "poly", "scale"), {}
    for name, call in calls.items():
        if call.function == "poly" and Poly.of(call).raw:
            bases[name] = Basis(powers=Poly.of(call).degree)
    if not (asked := [own for own in columns if own.name in calls.keys() - bases.keys()]):
        return bases
    request = Request(selection=selection, columns=[own.name for own in asked])
    units = np.array([[own.mean, own.scale or 1] for own in asked])
    degrees = [_degree(calls[own.name]) for own in asked]
    fields = {
        str(n): Sum((2 * d + 1,), (2.0**-50, rows * 2.0 ** (8 * d))) for n, d in enumerate(degrees)
    }
    sums = (yield Query(POWERS, fields, Document(request.dump(), {"units": units}))).sums
    for place, (name, (mean, unit)) in enumerate(zip(request.columns, units, strict=True)):
        if (found := recurrence(sums[str(place)])) is None or not asked[place].scale:
            raise InputError(f"{name} needs more different values than the rows have. Change it.")
        centres, norms = mean + unit * found[0], [found[1][0], *(unit * found[1][1:])]
        if calls[name].function == "scale":
            how, count = Scale.of(calls[name]), norms[0] ** 2
            square = (norms[1] ** 2 + centres[0] ** 2 * (not how.centres)) * count / (count - 1)
            centres, norms = centres * how.centres, [1, sqrt(square) if how.scales else 1]
        bases[name] = Basis(centres=centres.tolist(), norms=norms)
    return bases


def with_basis(column: Column, basis: Basis) -> Column:
    """With each feature's likely mean and deviation. They only set its units for the solver."""
    usual = column.mean + column.scale * np.sqrt(3 / 7) * np.linspace(-2.25, 2.25, 10)
    if basis.knots:
        usual = np.interp(
            np.arange(0.25, len(basis.knots) - 1, 0.5), range(len(basis.knots)), basis.knots
        )
    features = basis.features(usual)
    told = {"means": features.mean(axis=0).tolist(), "deviations": features.std(axis=0).tolist()}
    return column.model_copy(update={"basis": basis.model_copy(update=told)})


def tell_knots(table: LocalTable, given: Document) -> Reply:
    samples = [
        (numbers, Spline.of(call).boundary or (-np.inf, np.inf))
        for numbers, call in _numbers(table, given, "ns")
    ]

    def within(place: int) -> Array:
        numbers, (low, high) = samples[place]
        return sorted_keys(numbers[(low <= numbers) & (numbers <= high)])

    return tell_quantiles(within, given)


def tell_powers(table: LocalTable, given: Document) -> Reply:
    reply = {}
    for place, (numbers, call) in enumerate(_numbers(table, given, "poly", "scale")):
        mean, unit = given.arrays["units"][place]
        standard, power, sums = (numbers - mean) / unit, np.ones(len(numbers)), []
        for _ in range(2 * _degree(call) + 1):
            sums.append(power.sum())
            power *= standard
        reply[str(place)] = np.array(sums)
    return reply


def _calls(settings: TableSettings, *functions: str) -> dict[str, Call]:
    return {name: call for name, call in settings.derived.items() if call.function in functions}


def _degree(call: Call) -> int:
    return Poly.of(call).degree if call.function == "poly" else 1


def _numbers(table: LocalTable, given: Document, *functions: str) -> list[tuple[Array, Call]]:
    request, calls = Request.model_validate(given.fields), _calls(table.settings, *functions)
    if len(request.columns) > len(calls) or not calls.keys() >= set(request.columns):
        raise PacketError("it asks about a variable that the job's formula does not have")
    sample, found = table.select(request.selection), []
    rows = table.inside & bool(len(sample.train))
    rows[sample.test] = False
    for name in request.columns:
        numbers = np.asarray(table.values(name))[rows]
        found.append((numbers[~np.isnan(numbers)], calls[name]))
    return found
