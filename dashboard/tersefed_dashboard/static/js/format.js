// Numbers and times as people read them.

export const NONE = "–";

const orNone = (format) => (value) => (value == null ? NONE : format(value));
const threeDigits = (value) => value.toFixed(value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);

export const count = orNone((value) => Math.round(value).toLocaleString("en"));
export const power = orNone((value) =>
  value.toExponential(1).replace("e-", "e−").replace("e+0", ""),
);
export const percent = orNone((share) => `${(100 * share).toFixed(1)}%`);
export const factor = orNone((value) => `${value.toFixed(value >= 100 ? 0 : 1)}×`);

export const number = orNone((value) => {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e7)) return value.toExponential(2).replace("e-", "e−");
  return size >= 1000 || !size ? count(value) : value.toPrecision(4);
});

export const bytes = orNone((value) => {
  const step = Math.min(Math.floor(Math.log10(Math.max(value * 1.0005, 1)) / 3), 5);
  return step ? `${threeDigits(value / 1000 ** step)} ${"kMGTP"[step - 1]}B` : `${count(value)} B`;
});

/** A tick of an axis: a round number, with no trailing zeros. */
export function tick(value) {
  const round = Number(value.toPrecision(12)) || 0;
  const size = Math.abs(round);
  const text =
    size && (size < 1e-3 || size >= 1e7)
      ? round.toExponential().replace("+", "")
      : round.toLocaleString("en", { maximumSignificantDigits: 12 });
  return text.replaceAll("-", "−");
}

/** Ticks such as 500 kB or 20 ms. Each of the `units` is a thousand times the one before. */
const ticksIn = (least, units) => (value) => {
  const step = Math.max(0, units.findLastIndex((_, at) => value * 1.0001 >= least * 1000 ** at));
  return value ? `${tick(value / (least * 1000 ** step))} ${units[step]}` : "0";
};

export const bytesTick = ticksIn(1, ["B", "kB", "MB", "GB", "TB"]);
export const secondsTick = ticksIn(1e-6, ["µs", "ms", "s"]);
export const percentTick = (share) => `${tick(100 * share)}%`;

export const duration = orNone((seconds) => {
  if (seconds === 0) return "0 s";
  if (seconds < 0.0009995) return `${Math.round(1e6 * seconds)} µs`;
  if (seconds < 0.9995) return `${(1000 * seconds).toFixed(seconds < 0.00995 ? 1 : 0)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const [whole, minutes] = [Math.round(seconds), Math.round(seconds / 60)];
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
});

export const moment = orNone((time) =>
  new Date(1000 * time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }),
);

const SPANS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
];

/** The time since then in its largest unit, or null within the first minute. */
function since(time) {
  const seconds = Date.now() / 1000 - time;
  const span = SPANS.find(([length]) => seconds >= length);
  return span ? `${Math.floor(seconds / span[0])} ${span[1]}` : null;
}

export const ago = orNone((time) => (since(time) ? `${since(time)} ago` : "just now"));
export const waited = orNone((time) => `for ${since(time) ?? "< 1 min"}`);

export const plural = (many, noun) => `${count(many)} ${noun}${many === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
