// One site: whether it is there, its part in the latest runs, and what has happened to it.

import { h } from "../dom.js";
import * as format from "../format.js";
import { badge, card, empty, named, notice, siteDot, tiles, under } from "../parts.js";
import { budgetTile, toApprove } from "../privacy.js";
import { href } from "../route.js";
import { metricLabel, metricValue, rankedMetrics } from "../runs.js";
import { table } from "../table.js";
import { EVENT_COLUMNS } from "./events.js";

const ADVICE = {
  offline: "Its worker is not connected. Runs that need it wait, and let later jobs pass.",
  invited: "It has not joined yet. Jobs that name no sites wait for it.",
  expired: "Its invitation expired unused, so jobs leave it out. Invite it again for a new token.",
  revoked: "It is revoked. Invite it again to let it back in.",
};

export const title = ({ options }) => options.name ?? "Site";
export const needs = ({ options }) => ({ site: options.name || null });

export function draw({ options }, documents) {
  const site = options.name ? documents[`site/${encodeURIComponent(options.name)}`] : null;
  if (site === undefined) return null;
  if (site === null) {
    const overview = h("a", { href: "#/" }, "overview");
    return h("div.card", null, empty("There is no such site", "The ", overview, " lists them."));
  }
  return [
    h(
      "div",
      null,
      h("div.beside", null, siteDot(site.state), h("h1.prose", null, site.name)),
      h("p.quiet.prose", null, site.invited_by ? `Site, invited by ${site.invited_by}` : "Site"),
    ),
    site.state in ADVICE && notice(site.state === "offline" ? "warn" : "idle", ADVICE[site.state]),
    site.paused && notice("warn", `It is ${site.paused}. Runs treat it as offline.`),
    toApprove(site) && notice("warn", `Its owner has yet to approve ${toApprove(site)}.`),
    figures(site),
    card(
      "Latest runs",
      null,
      site.runs.length
        ? table("Runs", RUN_COLUMNS, site.runs, { key: (run) => run.id })
        : empty("No runs yet", "A run shows here once it has begun with this site."),
    ),
    site.events.length > 0 &&
      card(
        "Latest events",
        null,
        table("Events", SITE_EVENT_COLUMNS, site.events, { key: (event) => event.id }),
      ),
  ];
}

function figures(site) {
  const { state, run, last_seen: seen, runs } = site;
  const parts = runs.map((each) => each.site).filter(Boolean);
  const bytes = parts.reduce((sum, part) => sum + part.bytes_up + part.bytes_down, 0);
  const leftOut = runs.filter((each) => each.left_out).length;
  return tiles(
    ["State", format.capital(state), state === "online" && (run ? `in run #${run}` : "idle")],
    ["Last contact", seen ? format.ago(seen) : "Never", seen && format.moment(seen)],
    ["Latest runs", format.count(runs.length), `${format.count(leftOut)} left it out`],
    ["Sent", format.bytes(bytes), "in those runs, both ways"],
    budgetTile(site),
  );
}

function quality({ site }) {
  const [name] = rankedMetrics(Object.keys(site?.metrics ?? {}));
  return name ? [metricValue(name, site.metrics[name]), under(metricLabel(name))] : format.NONE;
}

const runLink = (id, ...text) => h("a", { href: href(["runs", id, "sites"]) }, text);

const RUN_COLUMNS = [
  {
    title: "Run",
    cell: (run) => runLink(run.id, named(run.name), under(`#${run.id} · ${run.method}`)),
  },
  { title: "State", cell: badge },
  {
    title: "Its part",
    cell: (run) =>
      run.left_out
        ? `Left out, as ${run.left_out}`
        : run.site
          ? `${format.count(run.site.rounds)} of ${format.plural(run.rounds, "round")}`
          : format.NONE,
    class: "prose",
  },
  { title: "Rows", cell: (run) => format.count(run.site?.rows), class: "figure wide" },
  { title: "Quality here", cell: quality, class: "figure wide" },
  { title: "Up", cell: (run) => format.bytes(run.site?.bytes_up), class: "figure roomy" },
  { title: "Down", cell: (run) => format.bytes(run.site?.bytes_down), class: "figure roomy" },
  { title: "Submitted", cell: (run) => format.ago(run.submitted), class: "figure quiet roomy" },
];

const SITE_EVENT_COLUMNS = EVENT_COLUMNS.with(1, {
  title: "Run",
  cell: (event) => runLink(event.run, `#${event.run}`),
  class: "tight figure",
});
