// From values to pixels and back, with round ticks.

const INDISTINCT = 1e-10;
const LOG_STEPS = [
  [1, 2, 3, 5, 7],
  [1, 2, 5],
  [1, 3],
];

/** The least and the greatest. A spread into Math.min would overflow on a long list. */
export const extent = (values) =>
  values.reduce(
    ([low, high], value) => [Math.min(low, value), Math.max(high, value)],
    [Infinity, -Infinity],
  );

/** Maps [low, high] to the pixels [from, to]. `whole` keeps its ticks to whole numbers. */
export function scale([low, high], [from, to], { log, whole } = {}) {
  if (!(low <= high)) [low, high] = [1, 1];
  if (high - low <= INDISTINCT * Math.abs(high)) {
    const room = whole && !log ? 1 : Math.abs(high) / 10 || 1;
    [low, high] = [low - room, high + room];
  }
  const [warp, unwarp] = log ? [Math.log10, (power) => 10 ** power] : [Number, Number];
  const [start, slope] = [warp(low), (to - from) / (warp(high) - warp(low))];
  return {
    pixel: (value) => from + slope * (warp(value) - start),
    value: (pixel) => unwarp(start + (pixel - from) / slope),
    ticks: (most) => (log ? logTicks : linearTicks)(low, high, Math.max(most, 2), whole),
  };
}

function multiples(step, low, high) {
  const [first, last] = [Math.ceil(low / step - 1e-9), Math.floor(high / step + 1e-9)];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

function linearTicks(low, high, most, whole) {
  const least = Math.max((high - low) / most, whole ? 1 : 0);
  const unit = 10 ** Math.floor(Math.log10(least));
  return multiples(unit * [1, 2, 5, 10].find((times) => times * unit >= least), low, high);
}

function logTicks(low, high, most, whole) {
  const [first, last] = [Math.log10(low), Math.log10(high)];
  if (last - first < 0.7) return linearTicks(low, high, most, whole);
  const decades = multiples(1, Math.floor(first), last);
  const within = (steps) =>
    decades
      .flatMap((decade) => steps.map((step) => Number(`${step}e${decade}`)))
      .filter((tick) => tick >= low && tick <= high);
  return (
    LOG_STEPS.map(within).find((ticks) => ticks.length <= most) ??
    multiples(Math.ceil((last - first) / most), first, last).map((decade) => 10 ** decade)
  );
}
