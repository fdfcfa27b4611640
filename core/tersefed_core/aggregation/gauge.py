"""Chooses each term's window from the sums before it, and asks again where a sum does not fit.

A site cannot say whether its own values fit, as that would be a statement about them. So all is
judged from the sums: a checksum shows one that is too large, and its own digits one too small.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, frexp, inf, isfinite, ldexp, log, log2, sqrt
from typing import Any, TypeVar

import numpy as np

from tersefed_core.aggregation.fields import Extreme, Forecast, Norm, Norms, Rounded, Sum
from tersefed_core.aggregation.terms import Role, Term, extreme_of, sendable
from tersefed_core.arrays import Array, norm
from tersefed_core.codecs.parts.floats import all_finite, peak
from tersefed_core.errors import NonFiniteError
from tersefed_core.masking import spread
from tersefed_core.masking.windows import NARROW_BITS, Window, guard_bits

T = TypeVar("T")
Fitting = Generator[Sequence[Window | None], Sequence[Array | None], T]
"""Yields a window for each part, gets each sum or None, and in the end returns T."""

# Octaves: the step of a window, and the size that it holds.
_UNKNOWN = -168, 79
"""For a number of which nothing is known."""
_ANY = -1074, 1040
_ARRAY = -88, 63
"""For an array whose field does not say. Its values have no common size to follow."""
_BELOW, _ABOVE, _LEAST_DIGITS = 50, 8, 34
"""A number's window lies around its last value, and one with too few digits is asked again."""

_LOSSLESS = {
    "float32": Forecast(precision=2.0**-26, margin=32),
    "float64": Forecast(precision=2.0**-48, margin=32),
}
"""For a decoded packet. Its method may add such sums up, and knows nothing of their rounding."""
_FIRST_RETRY, _LAST_RETRY = 8, 2**12
"""How many times wider a window gets: at a guess, and beyond what a sketch has shown."""
_SKETCH_ERROR = 6
_UNFIT = "their masked sum does not open, so one of them sent values that are not its own"


@dataclass(frozen=True, slots=True)
class Scale:
    """Who is in a sum."""

    sites: int
    unit: float = 1.0
    """What turns the sites' own weights into shares."""
    share: float = 1.0
    """Their share of the whole, which the size of a sample's sum follows."""


class Gauge:
    """The latest size of each term, for one run."""

    def __init__(self) -> None:
        self._sizes: dict[tuple[str, str, Role], float] = {}
        self._crests: dict[tuple[str, str, Role], float] = {}
        """How many times its root mean square a vector's largest value was."""

    def fit(
        self, topic: str, terms: Sequence[Term], forecasts: Mapping[str, Forecast], scale: Scale
    ) -> Fitting[tuple[dict[str, Any], dict[str, Norms]]]:
        """The fields' totals and the vectors' rounding errors. Raises NonFiniteError."""
        fits = [self._fit(topic, term, forecasts.get(term.name), scale) for term in terms]
        wanted: list[Sequence[Window | None]] = [next(fit) for fit in fits]
        results: list[Any] = [None] * len(terms)
        while any(map(any, wanted)):
            sums = iter((yield [window for windows in wanted for window in windows]))
            for index, windows in enumerate(wanted):
                own = [next(sums) for _ in windows]
                try:
                    wanted[index] = fits[index].send(own) if any(windows) else windows
                except StopIteration as done:
                    wanted[index], results[index] = [None] * len(windows), done.value
        return _by_field(terms, results, scale.unit)

    def _fit(self, topic: str, term: Term, forecast: Forecast | None, scale: Scale) -> Fitting[Any]:
        key, field = (topic, term.name, term.role), term.field
        if term.is_vector:
            return self._vector(key, term, forecast, scale)
        if isinstance(field, Extreme):
            return _array((0, guard_bits(scale.sites)), scale)
        if isinstance(field, Sum) and field.within:
            unit, bound = field.within
            return _array((frexp(unit)[1] - 1, frexp(bound)[1]), scale)
        if isinstance(field, Sum) and field.shape:
            return _array(_ARRAY, scale)
        return self._number(key, scale)

    def _number(self, key: tuple[str, str, Role], scale: Scale) -> Fitting[Array]:
        last, ranges = self._sizes.get(key), [_UNKNOWN, _ANY]
        if last:
            octave = frexp(last * scale.share)[1]
            ranges.insert(0, (max(octave - _BELOW, _ANY[0]), octave + _ABOVE))
        for low, high in ranges:
            [found] = yield [_exact(low, high, scale)]
            if found is None:
                continue
            size = abs(float(found[0]))
            # What was zero or of a usual size has not shrunk out of sight of so wide a window.
            zero = (
                not size and (low, high) == _UNKNOWN and last is not None and not 0 < last < 1e-20
            )
            if zero or low == _ANY[0] or size >= ldexp(1.0, min(low + _LEAST_DIGITS, 1023)):
                self._sizes[key] = size / scale.share if isfinite(size) else 0.0
                return found
        raise NonFiniteError(_UNFIT)

    def _vector(
        self, key: tuple[str, str, Role], term: Term, forecast: Forecast | None, scale: Scale
    ) -> Fitting[tuple[Array, Norms]]:
        if not term.size:
            yield [None, _exact(0, 0, scale)]
            return np.zeros(0, term.dtype), Norms()
        forecast = forecast or _LOSSLESS[term.dtype]
        grid = _Grid(term, forecast, scale, self._crests.get(key))
        follows = forecast.size is None
        last = self._sizes.get(key) if follows else None
        size = (last or 0.0) * scale.share if follows else (forecast.size or 0.0) / scale.unit
        found = None
        if size:
            found = yield from grid.try_near(size)
            if found is not None and follows and grid.is_too_coarse(found, size):
                found = grid.measured = None
        if found is None:
            found = yield from grid.try_measured(was_zero=last == 0)
        size = _norm(found)
        self._sizes[key] = size / scale.share
        if size:
            crest = peak(found) * sqrt(term.size) / size
            self._crests[key] = max(crest, (crest + self._crests.get(key, crest)) / 2)
        return grid.total(found)


class _Grid:
    """The attempts at one vector. Sizes are norms, of the sum less the forecast's centre."""

    def __init__(self, term: Term, forecast: Forecast, scale: Scale, crest: float | None) -> None:
        self._term, self._forecast, self._scale = term, forecast, scale
        self._snapped, self._root = term.role is Role.DECODED, sqrt(term.size)
        normal = min(sqrt(2 * log(2 * term.size)), self._root)
        self._crest = max(crest or (self._root if self._snapped else 0.0), normal)
        self._centre = None
        if forecast.around is not None:
            self._centre = spread.rotate(forecast.around / scale.unit, term.dtype)
        self._step = 0.0
        self.measured: float | None = None
        """The size that a sketch has shown."""

    def try_near(self, size: float) -> Fitting[Array | None]:
        forecast = self._forecast
        reach = size * forecast.margin * self._crest / self._root
        found, _ = yield [self._window(size, reach, forecast.bits), None]
        if found is None:
            # The sketch is for the case that this is still too narrow.
            octave = frexp(max(size, peak(self._centre) if self._centre is not None else 0))[1]
            near = _exact(max(frexp(size)[1] - 4, _ANY[0]), octave + 40, self._scale)
            found, sketch = yield [self._window(size, _FIRST_RETRY * reach), near]
            self.measured = None if sketch is None else self._size_of(sketch) or None
        return found

    def try_measured(self, was_zero: bool) -> Fitting[Array]:
        for low, high in () if self.measured else (_UNKNOWN, _ANY):
            _, sketch = yield [None, _exact(low, high, self._scale)]
            if sketch is not None and (sketch.any() or was_zero or low == _ANY[0]):
                self.measured = self._size_of(sketch)
                break
        if self.measured == 0:
            self._step = 0.0
            return np.zeros(self._term.size, self._term.dtype)
        if self.measured is not None:
            size = self.measured
            # No value is larger than the norm, so the last window holds any that the sketch allows.
            for reach in (_SKETCH_ERROR * self._crest / self._root, _LAST_RETRY):
                found, _ = yield [self._window(size, size * reach), None]
                if found is not None:
                    return found
        raise NonFiniteError(_UNFIT)

    def is_too_coarse(self, found: Array, size: float) -> bool:
        seen, noise = _norm(found) / size, self._errors().likely / size
        return seen**2 - noise**2 < (4 * self._forecast.margin) ** -2

    def total(self, found: Array) -> tuple[Array, Norms]:
        field, unit, errors = self._term.field, self._scale.unit, self._errors()
        found *= unit
        if isinstance(field, Rounded):
            found = spread.rotate_back(found, field.space.size, self._term.dtype)
            if self._forecast.around is not None:
                found += self._forecast.around
        return found, Norms(errors.bound * unit, errors.likely * unit)

    def _window(self, size: float, reach: float, bits: int | None = None) -> Window:
        """It holds values of up to `reach`, with the forecast's precision or else in `bits`."""
        if not reach < inf:
            raise NonFiniteError("the sum of the sites' replies overflowed")
        sites = self._scale.sites
        spare = 2 * (1 << guard_bits(sites) if self._snapped else min(sites / 2, 2 * sqrt(sites)))
        exponent = round(log2(self._forecast.precision / self._noise) + _log2(size / self._root))
        if bits:
            bits = max(bits, ceil(log2(spare)) + 2)
            exponent = ceil(_log2(2 * reach / (2**bits - spare)))
        # A finer step would not fit the integers, or would be below the centre's own last digit.
        least = _log2(reach) + 3 - NARROW_BITS
        if self._centre is not None:
            least = max(least, _log2(peak(self._centre)) - 52)
        exponent = max(exponent, ceil(least), _ANY[0])
        self._step = ldexp(1.0, min(exponent, 1023))
        bits = bits or ceil(log2(2 * (reach / self._step) + spare))
        return Window(exponent, bits, self._centre, self._snapped)

    @property
    def _noise(self) -> float:
        """A value's likely error, in steps."""
        sites = self._scale.sites
        return sqrt((sites + self._snapped * 4 ** guard_bits(sites)) / 12)

    def _errors(self) -> Norms:
        sites, length = self._scale.sites, self._step * self._root
        bound = (sites + self._snapped * (1 + (1 << guard_bits(sites)))) / 2
        return Norms(bound * length, self._noise * length)

    def _size_of(self, sketch: Array) -> float:
        if self._centre is not None:
            sketch = sketch - spread.sketch(self._centre)
        return _norm(sketch) / sqrt(len(sketch))


def _array(octaves: tuple[int, int], scale: Scale) -> Fitting[Array]:
    low, high = octaves
    for top in (high, high + 64, high + 256, _ANY[1]):
        [found] = yield [_exact(low, top, scale)]
        if found is not None:
            return found
    raise NonFiniteError(_UNFIT)


def _exact(low: int, high: int, scale: Scale) -> Window:
    """It gives multiples of 2^low exactly, and holds up to 2^high."""
    guard = guard_bits(scale.sites)
    return Window(low - guard, sendable(high - low + guard + 1))


def _by_field(
    terms: Sequence[Term], results: Sequence[Any], unit: float
) -> tuple[dict[str, Any], dict[str, Norms]]:
    totals: dict[str, Any] = {}
    errors = {}
    for term, result in zip(terms, results, strict=True):
        name, field = term.name, term.field
        if not all_finite(result[0] if term.is_vector else result):
            raise NonFiniteError("the sum of the sites' replies overflowed")
        if term.is_vector:
            totals[name], errors[name] = result
        elif isinstance(field, Extreme):
            totals[name] = extreme_of(result, field)
        elif term.role is Role.SQUARE:
            totals[name] = replace(totals[name], likely=sqrt(result[0]) * unit)
        elif isinstance(field, Norm):
            totals[name] = Norms(float(result[0]) * unit)
        else:
            assert isinstance(field, Sum)
            total = result * unit
            totals[name] = total.reshape(field.shape) if field.shape else float(total[0])
    return totals, errors


def _norm(values: Array) -> float:
    """Also where the squares would overflow or vanish."""
    if 1e-15 < (size := norm(values)) < 1e15:
        return size
    largest = peak(values)
    return largest * norm(values / largest) if 0 < largest < inf else largest


def _log2(value: float) -> float:
    return log2(value) if value else _ANY[0]
