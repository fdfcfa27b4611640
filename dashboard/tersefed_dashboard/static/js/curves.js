// From a run's curve to what a <line-chart> draws.

import { h } from "./dom.js";
import * as format from "./format.js";
import "./line-chart.js";
import { choice, swatch } from "./parts.js";
import { metricLabel, metricValue } from "./runs.js";

export const BYTES = { show: format.bytes, tick: format.bytesTick };

export const AXES = {
  rounds: {
    title: "round",
    along: (curve) => curve.round,
    show: (round) => `Round ${format.count(round)}`,
    whole: true,
  },
  seconds: {
    title: "seconds",
    along: (curve) => curve.seconds,
    show: (seconds) => `After ${format.duration(seconds)}`,
  },
  bytes: {
    ...BYTES,
    title: "bytes sent",
    along: (curve) => curve.bytes_up.map((up, index) => up + curve.bytes_down[index]),
    show: (bytes) => `After ${format.bytes(bytes)}`,
  },
};

/** The curve's own columns. `log` ones are drawn on a log scale unless the viewer says not. */
export const QUANTITIES = {
  residual: { title: "Residual", show: format.power, log: true },
  loss: { title: "Loss", show: format.number, log: true },
  round_seconds: {
    title: "Time per round",
    show: format.duration,
    tick: format.secondsTick,
    fromZero: true,
  },
};

export const metricQuantity = (name) => ({
  title: Object.hasOwn(QUANTITIES, name) ? `Measured ${name}` : format.capital(metricLabel(name)),
  show: (value) => metricValue(name, value),
  tick: metricValue(name, 1).endsWith("%") ? format.percentTick : format.tick,
});

const axisName = (options) => (Object.hasOwn(AXES, options.x) ? options.x : "rounds");
export const axisOf = (options) => AXES[axisName(options)];

export const axisControls = (options, withScale = true) =>
  h(
    "div.row",
    null,
    choice("Horizontal axis", "x", axisName(options), {
      rounds: "Rounds",
      seconds: "Seconds",
      bytes: "Bytes",
    }),
    withScale && scaleControl(options),
  );

export const scaleControl = (options) =>
  choice("Scale", "scale", options.scale === "linear" ? "linear" : "log", {
    log: "Log",
    linear: "Linear",
  });

/** The value of `to` where the ascending `from` reaches `at`. */
export function interpolate(from, to, at) {
  const after = from.findIndex((value) => value >= at);
  if (after <= 0) return to.at(after);
  const share = (at - from[after - 1]) / (from[after] - from[after - 1]);
  return to[after - 1] + share * (to[after] - to[after - 1]);
}

/** The points of one column, without the rounds in which it was not observed. */
export function columnPoints(curve, column, axis) {
  const [x, y] = [axis.along(curve), curve[column]];
  return { x: x.filter((_, index) => y[index] != null), y: y.filter((value) => value != null) };
}

/** Those of a metric, within the curve's rounds. */
export function metricPoints(curve, { round, value }, axis) {
  const along = axis.along(curve);
  const inside = (at, index) =>
    value[index] != null && at >= curve.round[0] && at <= curve.round.at(-1);
  return {
    x: round.filter(inside).map((at) => interpolate(curve.round, along, at)),
    y: value.filter((_, index) => inside(round[index], index)),
  };
}

export function lineChart({ series, options, x = axisOf(options), y, tall, ...more }) {
  const values = series.flatMap((each) => each.y);
  const loggable = values.some((value) => value > 0) && !values.some((value) => value < 0);
  const log = Boolean(y.log) && options.scale !== "linear" && loggable;
  const spec = { series, x, y: { ...y, log }, ...more };
  return h("line-chart", { class: tall && "tall", spec });
}

export const legend = (entries) =>
  h(
    "ul.legend",
    null,
    entries.filter(Boolean).map((each) => h("li", null, swatch(each), each.name)),
  );
