// The report's charts, made of the dashboard's modules.

import { AXES, QUANTITIES, lineChart, metricQuantity, scaleControl } from "curves.js";
import { h, render } from "dom.js";
import * as format from "format.js";
import { card, choice, icon, menu, named, swatch } from "parts.js";
import { choose, currentRoute } from "route.js";
import { saveChart } from "save-chart.js";

const COSTS = {
  "Bytes, both directions": AXES.bytes,
  "Bytes up, from the sites": { ...AXES.bytes, along: (curve) => curve.bytes_up },
  "Bytes down, to the sites": { ...AXES.bytes, along: (curve) => curve.bytes_down },
  Rounds: AXES.rounds,
  "Operator calls": {
    title: "passes over all data",
    along: (curve) => curve.operator_calls,
    show: (calls) => `After ${format.number(calls)} passes`,
  },
  "Seconds, with no delay on the links": AXES.seconds,
};

const entries = JSON.parse(document.getElementById("series").textContent);
const measures = [...new Set(entries.flatMap((entry) => entry.runs.flatMap(Object.keys)))];
const quantity = (name) => (Object.hasOwn(QUANTITIES, name) ? QUANTITIES[name] : metricQuantity(name));
const usual = measures.includes("residual") ? "residual" : measures[0];
const usualCost = spansDecades() ? "log" : "linear";

/** On a linear axis, a method that is ten times cheaper than another is a vertical line. */
function spansDecades() {
  const totals = lines(usual, AXES.bytes).map(({ x }) => x.at(-1));
  return Math.max(...totals) > 10 * Math.min(...totals);
}

/** A line for each seed. All but the median one are faint. */
function lines(measure, axis) {
  return entries
    .filter((entry) => entry.shown)
    .flatMap(({ name, colour, runs }) =>
      runs
        .filter((run) => Object.hasOwn(run, measure))
        .map((run, place, { length }) => ({
          name,
          colour,
          x: axis.along(run[measure]),
          y: run[measure].value,
          faint: place !== length >> 1,
        })),
    );
}

function toggle(entry) {
  const onclick = () => {
    entry.shown = !entry.shown;
    draw();
  };
  const pressed = String(entry.shown);
  return h("button.chip", { "aria-pressed": pressed, onclick }, swatch(entry), named(entry.name));
}

function draw() {
  const { options } = currentRoute();
  const measure = measures.includes(options.y) ? options.y : usual;
  const [y, log] = [quantity(measure), (options.cost ?? usualCost) === "log"];
  const [first, ...others] = Object.entries(COSTS).map(([title, axis], place) => {
    const onclick = ({ target }) =>
      saveChart(target.closest(".card").querySelector("line-chart"), `${y.title} – ${title}`);
    return card(
      title,
      h("button.button", { onclick, "aria-label": `Save ${title} as PNG` }, icon("download"), "PNG"),
      lineChart({ series: lines(measure, axis), x: { ...axis, log }, y, options, tall: !place }),
    );
  });
  const choices = measures.map((name) => [name, quantity(name).title]);
  const costs = { log: "Log cost", linear: "Linear cost" };
  render(document.getElementById("charts"), [
    h(
      "div.row",
      null,
      menu("Measure", measure, choices, ({ value }) => choose({ y: value })),
      y.log && scaleControl(options),
      choice("Cost axis", "cost", log ? "log" : "linear", costs),
      h(
        "span.quiet.small",
        null,
        "Bold is the median seed. Click a name to hide or show it, and drag a box on a chart to zoom.",
      ),
    ),
    h("div.row", { role: "group", "aria-label": "Legend" }, entries.map(toggle)),
    first,
    h("div.pair", null, others),
  ]);
}

if (measures.length) {
  addEventListener("hashchange", draw);
  draw();
}
