// A run's curves, traffic and metrics.

import {
  BYTES,
  QUANTITIES,
  axisControls,
  axisOf,
  columnPoints,
  interpolate,
  legend,
  lineChart,
  metricPoints,
  metricQuantity,
} from "../curves.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { card, code, empty, meter, windowControl } from "../parts.js";
import { choose } from "../route.js";
import { metricLabel, metricValue, rankedMetrics } from "../runs.js";
import { table } from "../table.js";
import { isUpset } from "./events.js";

const MOST_MARKS = 30;
const MOST_METRIC_CHARTS = 12;
const PART = /^(train|test)_/;

export function charts({ run, options, curve, metrics, events }) {
  const drawn = curve.round.length > 0;
  return [
    run.rounds > 0 &&
      h("div.row.spread", null, axisControls(options), windowControl(options, run.rounds)),
    drawn
      ? h("div.pair", null, curveCards(run, options, curve, metrics, events))
      : h("div.card", null, noRounds(run, options)),
    drawn &&
      curve.rounds_per_bucket > 1 &&
      h(
        "p.quiet.small",
        null,
        `The highest and the lowest of every ${format.count(curve.rounds_per_bucket)} rounds are drawn. Drag across a chart to look closer.`,
      ),
    run.rounds > 0 && h("div.pair", null, metricsCard(run), trafficCard(run)),
  ];
}

export function noRounds(run, options) {
  if (run.rounds && (options.first || options.last)) {
    return empty("No rounds in this range", `The run has ${format.plural(run.rounds, "round")}.`);
  }
  if (run.ended) return empty("No rounds", "The run ended before its first round was done.");
  return empty("No rounds yet", "This fills in as soon as the sites have answered round 1.");
}

function curveCards(run, options, curve, metrics, events) {
  const axis = axisOf(options);
  const along = axis.along(curve);
  const upsets = events.filter(
    (event) => isUpset(event) && event.round >= curve.round[0] && event.round <= curve.round.at(-1),
  );
  const marks = [...new Set(upsets.map((event) => event.round))]
    .slice(-MOST_MARKS)
    .map((round) => interpolate(curve.round, along, round));
  const onzoom = (low, high) => {
    const round = (at) => interpolate(along, curve.round, at);
    choose(
      low == null
        ? { first: null, last: null }
        : { first: Math.floor(round(low)), last: Math.ceil(round(high)) },
    );
  };
  const range = along.length > 1 ? [along[0], along.at(-1)] : undefined;
  const chart = (y, series, keys, more) =>
    card(y.title, legend(keys), lineChart({ series, y, options, onzoom, range, ...more }));
  const single = (y, points, { level, marks = [] } = {}) =>
    points.x.length > 0 &&
    chart(
      y,
      [{ name: y.title, colour: "--series-0", ...points }],
      [
        level && { name: "tolerance", colour: "--good", dashed: true },
        marks.length && { name: "events", colour: "--amber", dashed: true },
      ],
      { level, marks },
    );
  const column = (name, more) => single(QUANTITIES[name], columnPoints(curve, name, axis), more);
  const traffic = [
    { name: "up", colour: "--series-0", stacked: true, ...columnPoints(curve, "bytes_up", axis) },
    {
      name: "down",
      colour: "--series-2",
      stacked: true,
      ...columnPoints(curve, "bytes_down", axis),
    },
    {
      name: "both in float32",
      colour: "--quiet",
      dashed: true,
      ...columnPoints(curve, "bytes_float32", axis),
    },
  ];
  const followed = rankedMetrics(Object.keys(metrics)).filter(
    (name) => metrics[name].round.length > 1,
  );
  const kinds = [...Map.groupBy(followed, (name) => name.replace(PART, ""))].slice(
    0,
    MOST_METRIC_CHARTS,
  );
  const metricChart = ([kind, names]) => {
    const series = names.map((name, place) => ({
      name: metricLabel(name),
      colour: `--series-${place}`,
      ...metricPoints(curve, metrics[name], axis),
    }));
    return (
      series[0].x.length > 0 &&
      chart(metricQuantity(kind), series, names.some((name) => name !== kind) ? series : [])
    );
  };
  const zoomed = options.first || options.last;
  return [
    column("residual", { level: zoomed ? null : run.job.stop?.tolerance, marks }),
    column("loss", { marks }),
    kinds.map(metricChart),
    chart({ title: "Bytes sent", ...BYTES, fromZero: true }, traffic, traffic),
    column("round_seconds", { marks }),
  ];
}

function metricsCard(run) {
  const names = rankedMetrics(Object.keys(run.metrics));
  if (!names.length) {
    return card(
      "Metrics",
      null,
      run.ended
        ? empty("No metrics", "The task has none, or the run ended before they were measured.")
        : empty(
            "Measured when the run ends",
            "Set ",
            code("report.every"),
            " in a job to follow them on the way.",
          ),
    );
  }
  const value = (prefix) => (name) => metricValue(name, run.metrics[prefix + name]);
  const columns = [
    { title: "Metric", cell: metricLabel, class: "prose" },
    { title: "Model", cell: value(""), class: "figure" },
  ];
  if (names.some((name) => `baseline_${name}` in run.metrics)) {
    columns.push({ title: "Baseline", cell: value("baseline_"), class: "figure quiet" });
  }
  return card(
    "Metrics",
    null,
    table("Metrics", columns, names),
    run.notes.map((note) => h("footer", null, note)),
  );
}

function trafficCard(run) {
  const lines = [
    ["Up", run.bytes_up, "--series-0"],
    ["in float32", run.bytes_float32_up, "--faint"],
    ["Down", run.bytes_down, "--series-2"],
    ["in float32", run.bytes_float32_down, "--faint"],
  ];
  const most = Math.max(...lines.map(([, bytes]) => bytes));
  return card(
    "Bytes beside float32",
    h("span.quiet.small", null, "the same messages, with float32 vectors"),
    h(
      "div.traffic.padded",
      null,
      lines.map(([label, bytes, colour], index) => [
        h("span", { class: index % 2 && "quiet" }, label),
        meter(bytes / most, { "--fill": `var(${colour})` }),
        h("span.figure", { class: index % 2 && "quiet" }, format.bytes(bytes)),
      ]),
    ),
  );
}
