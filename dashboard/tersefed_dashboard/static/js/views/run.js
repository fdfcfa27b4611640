// One run: what holds it up, its figures, its downloads, and a tab for each of its sides.

import { h } from "../dom.js";
import * as format from "../format.js";
import { badge, empty, icon, loading, notice, roundWindow, tiles } from "../parts.js";
import { hasCaveat, privacyTiles } from "../privacy.js";
import { href, natural } from "../route.js";
import {
  approach,
  inFloat32,
  isTable,
  isUnfitted,
  metricValue,
  quality,
  saving,
  sent,
  tone,
} from "../runs.js";
import { charts } from "./charts.js";
import { events } from "./events.js";
import { report } from "./report.js";
import { settings } from "./settings.js";
import { sites } from "./sites.js";

const TABS = new Map([
  ["report", { draw: report, parts: ["files"] }],
  ["charts", { draw: charts, parts: ["curve", "metrics", "events"] }],
  ["sites", { draw: sites, parts: ["sites"] }],
  ["events", { draw: events, parts: ["events"] }],
  ["settings", { draw: settings, parts: [] }],
]);

/** Only a table has a report, and only a fit has charts. */
const tabsOf = (run) =>
  [...TABS.keys()].filter(
    (name) => !(name === "report" ? !isTable(run) : name === "charts" && isUnfitted(run)),
  );

/** A table opens on its report once it has one, unless the viewer has set up the charts. */
function tabName({ path, options }, run) {
  if (!run) return TABS.has(path[2]) ? path[2] : "charts";
  const names = tabsOf(run);
  if (names.includes(path[2])) return path[2];
  const reported = run.ended && run.parameters != null && !Object.keys(options).length;
  return reported || !names.includes("charts") ? names[0] : "charts";
}

export function needs({ path, options }, documents) {
  const id = natural(path[1]);
  const tab = TABS.get(tabName({ path, options }, documents[`${id}/record`]));
  const parts = ["record", ...tab.parts];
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
  const current = tabName({ path, options }, run);
  const tab = TABS.get(current);
  const parts = Object.fromEntries(tab.parts.map((part) => [part, documents[`${run.id}/${part}`]]));
  const { x, scale, first, last } = options;
  const link = (name) =>
    h(
      "a",
      {
        href: href(["runs", run.id, name], { x, scale, first, last }),
        "aria-current": name === current && "page",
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
    hasCaveat(run) && h("p.quiet.prose", null, run.privacy.summary),
    h("nav.tabs", { "aria-label": "This run" }, tabsOf(run).map(link)),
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
    approach(run),
    members && format.plural(members, "site"),
    !isUnfitted(run) && run.parameters && format.plural(run.parameters, "parameter"),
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
      !isUnfitted(run) && download("metrics.csv", "Curve", run.rounds, "No round is done yet"),
      download(
        "model.safetensors",
        "Model",
        run.ended && run.parameters != null,
        run.ended ? "The run ended before it had one" : "Ready when the run ends",
      ),
      download("result.json", "Record", true),
    ),
  );
}

function figures(run) {
  const traffic = ["Sent", format.bytes(sent(run)), `${format.bytes(run.bytes_setup)} in the set-up`];
  if (isUnfitted(run)) return tiles(traffic, ...privacyTiles(run));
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
    traffic,
    [
      "Saved",
      format.factor(saving(run)),
      run.rounds ? `float32: ${format.bytes(inFloat32(run))}` : "",
    ],
    ...privacyTiles(run),
  );
}
