// One run: what holds it up, its figures, its downloads, and a tab for each of its sides.

import { h } from "../dom.js";
import * as format from "../format.js";
import { badge, empty, icon, loading, notice, roundWindow, tiles } from "../parts.js";
import { privacyTiles } from "../privacy.js";
import { href, natural } from "../route.js";
import { inFloat32, metricValue, quality, saving, sent, tone } from "../runs.js";
import { charts } from "./charts.js";
import { events } from "./events.js";
import { settings } from "./settings.js";
import { sites } from "./sites.js";

const TABS = new Map([
  ["charts", { draw: charts, parts: ["curve", "metrics", "events"] }],
  ["sites", { draw: sites, parts: ["sites"] }],
  ["events", { draw: events, parts: ["events"] }],
  ["settings", { draw: settings, parts: [] }],
]);

const tabName = (path) => (TABS.has(path[2]) ? path[2] : "charts");

export function needs({ path, options }) {
  const id = natural(path[1]);
  const parts = ["record", ...TABS.get(tabName(path)).parts];
  return { runs: id ? [id] : [], parts, ...roundWindow(options) };
}

export const title = ({ path }, documents) => documents[`${path[1]}/record`]?.name ?? "Run";

export function draw({ path, options }, documents) {
  const run = natural(path[1]) && documents[`${path[1]}/record`];
  if (run === undefined) return null;
  if (run === null) {
    return h(
      "div.card",
      null,
      empty(
        "There is no such run",
        "The ",
        h("a", { href: "#/" }, "overview"),
        " lists this coordinator's runs.",
      ),
    );
  }
  const tab = TABS.get(tabName(path));
  const parts = Object.fromEntries(tab.parts.map((part) => [part, documents[`${run.id}/${part}`]]));
  const { x, scale, first, last } = options;
  const link = (name) =>
    h(
      "a",
      {
        href: href(["runs", run.id, name], { x, scale, first, last }),
        "aria-current": name === tabName(path) && "page",
      },
      format.capital(name),
    );
  const leftOut = Object.entries(run.left_out);
  return [
    heading(run),
    run.message &&
      tone(run) !== "good" &&
      notice(run.status === "running" ? "warn" : tone(run), run.message),
    leftOut.length > 0 &&
      notice(
        "warn",
        `Left out: ${someOf(leftOut.map(([site, why]) => `${site}, as ${why.replace(/\.$/, "")}`))}.`,
      ),
    figures(run),
    run.privacy?.secure_aggregation === false && h("p.quiet.prose", null, run.privacy.summary),
    h("nav.tabs", { "aria-label": "This run" }, [...TABS.keys()].map(link)),
    Object.values(parts).every(Boolean)
      ? tab.draw({ run, options, status: documents.status, ...parts })
      : loading(),
  ];
}

const someOf = (texts) =>
  texts.slice(0, 5).join("; ") + (texts.length > 5 ? `; and ${texts.length - 5} more` : "");

function heading(run) {
  const members = Object.keys(run.sites).length;
  const facts = [
    `#${run.id}`,
    run.method,
    members && format.plural(members, "site"),
    run.parameters && format.plural(run.parameters, "parameter"),
    `submitted ${format.moment(run.submitted)}${run.submitter ? ` by ${run.submitter}` : ""}`,
    run.waiting_since && `waiting ${format.waited(run.waiting_since)}`,
  ];
  const download = (file, label, ready, why) =>
    ready
      ? h(
          "a.button",
          { key: file, href: `api/runs/${run.id}/${file}`, download: true, title: file },
          icon("download"),
          label,
        )
      : h("button.button", { key: file, disabled: true, title: why }, icon("download"), label);
  return h(
    "div.row.spread",
    null,
    h(
      "div",
      null,
      h("div.row", null, h("h1", null, run.name), badge(run)),
      h("p.quiet.prose", null, facts.filter(Boolean).join(" · ")),
    ),
    h(
      "div.beside",
      null,
      download("metrics.csv", "Curve", run.rounds, "No round is done yet"),
      download(
        "model.safetensors",
        "Model",
        run.ended && run.parameters,
        run.ended ? "The run ended before it had one" : "Ready when the run ends",
      ),
      download("result.json", "Record", true),
    ),
  );
}

function figures(run) {
  const { tolerance, rounds: budget } = run.job.stop ?? {};
  const figure = quality(run);
  const baseline = run.metrics[`baseline_${figure?.name}`];
  const against =
    baseline == null ? "over all sites" : `baseline ${metricValue(figure.name, baseline)}`;
  return tiles(
    ["Rounds", format.count(run.rounds), budget ? `of at most ${format.count(budget)}` : ""],
    run.residual != null && [
      "Best residual",
      format.power(run.residual),
      tolerance ? `tolerance ${format.power(tolerance)}` : "no tolerance",
    ],
    figure && [format.capital(figure.label), figure.value, figure.name ? against : "latest"],
    [
      "Time",
      format.duration(run.seconds),
      run.rounds ? `${format.duration(run.seconds / run.rounds)} a round` : "",
    ],
    ["Sent", format.bytes(sent(run)), `${format.bytes(run.bytes_setup)} in the set-up`],
    [
      "Saved",
      format.factor(saving(run)),
      run.rounds ? `float32: ${format.bytes(inFloat32(run))}` : "",
    ],
    ...privacyTiles(run),
  );
}
