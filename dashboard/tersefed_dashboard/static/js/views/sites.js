// The sites of a run, so that the straggler and the worst-served one stand out.

import { h } from "../dom.js";
import * as format from "../format.js";
import { card, menu, meter, showAll, siteDot, siteLink, tiles, windowControl } from "../parts.js";
import { choose } from "../route.js";
import { direction, metricLabel, metricValue, rankedMetrics } from "../runs.js";
import { strip, stripLegend } from "../strip.js";
import { compareText, sorted, table } from "../table.js";
import { noRounds } from "./charts.js";

const MOST_ROWS = 100;

const missed = (site) => site.late + site.absent;

export function sites({ run, options, status, sites: attendance }) {
  const everyone = attendance.sites;
  const metrics = rankedMetrics(everyone.flatMap((site) => Object.keys(site.metrics)));
  const metric = metrics.includes(options.metric) ? options.metric : metrics[0];
  const shortfall = (site) =>
    metric && direction(metric) && site.metrics[metric] != null
      ? -direction(metric) * site.metrics[metric]
      : null;
  const marked = {
    slowest: foremost(everyone, (site) => site.mean_seconds),
    worst: everyone.some((site) => shortfall(site) !== shortfall(everyone[0]))
      ? foremost(everyone, shortfall)
      : null,
    missing: foremost(everyone, (site) => missed(site) || null),
  };
  const states = new Map(run.ended ? [] : status?.sites.map((site) => [site.name, site.state]));
  const columns = siteColumns(run, options, attendance, metric, marked, states);
  const notability = (site) => {
    const away = site.left_out != null || (states.get(site.name) ?? "online") !== "online";
    return away || site.straggler || site === marked.worst ? 2 : Math.sign(missed(site));
  };
  const usual = everyone.toSorted(
    (a, b) => notability(b) - notability(a) || compareText(a.name, b.name),
  );
  const rows = sorted(usual, columns, options.sort).slice(0, options.all ? Infinity : MOST_ROWS);
  const drawn = attendance.round.length > 0;
  return [
    run.rounds > 0 &&
      h(
        "div.row.spread",
        null,
        metrics.length > 1 &&
          menu(
            "Metric",
            metric,
            metrics.map((name) => [name, format.capital(metricLabel(name))]),
            ({ value }) => choose({ metric: value }),
          ),
        windowControl(options, run.rounds),
      ),
    drawn
      ? callouts(run, everyone, metric, marked)
      : run.rounds > 0 && h("div.card", null, noRounds(run, options)),
    card(
      format.plural(everyone.length, "site"),
      stripLegend(),
      table("Sites of this run", columns, rows, {
        key: (site) => site.name,
        sort: options.sort,
        kind: "sites",
      }),
      showAll(rows.length, everyone.length),
      attendance.rounds_per_bucket > 1 &&
        h(
          "footer",
          null,
          `A bar shows the worst of ${format.count(attendance.rounds_per_bucket)} rounds. Click one to look closer.`,
        ),
    ),
  ];
}

/** The site with the highest figure, of those that have one. */
function foremost(sites, figure) {
  const having = sites.filter((site) => figure(site) != null);
  return having.reduce((best, site) => (figure(site) > figure(best) ? site : best), having[0]);
}

function callouts(run, everyone, metric, { slowest, worst, missing }) {
  const times = everyone
    .map((site) => site.mean_seconds)
    .filter((time) => time != null)
    .sort((a, b) => a - b);
  const median = times[(times.length - 1) >> 1];
  const unmeasured = run.ended ? "no metric was measured" : "measured when the run ends";
  const overall =
    run.metrics[metric] == null
      ? ""
      : `, against ${metricValue(metric, run.metrics[metric])} overall`;
  return tiles(
    [
      "Slowest to answer",
      slowest?.name ?? format.NONE,
      slowest &&
        `${format.duration(slowest.mean_seconds)}, against a median of ${format.duration(median)}`,
    ],
    [
      "Worst served",
      worst?.name ?? format.NONE,
      worst
        ? `${metricLabel(metric)} ${metricValue(metric, worst.metrics[metric])}${overall}`
        : metric
          ? "this metric does not tell"
          : unmeasured,
    ],
    [
      "Missed most rounds",
      missing?.name ?? "Nobody",
      missing
        ? `${format.count(missing.late)} late, ${format.count(missing.absent)} absent`
        : "every site answered when asked",
    ],
  );
}

function siteColumns(run, options, attendance, metric, { slowest, worst }, states) {
  const tag = (tone, text, title) => h("span.tag", { class: tone, title }, text);
  const name = (site) =>
    h(
      "div.beside",
      null,
      states.has(site.name) && siteDot(states.get(site.name)),
      siteLink(site.name),
      site.straggler && tag("warn", "straggler"),
      site === worst && tag("bad", "worst served"),
      site.left_out && tag("idle", "left out", site.left_out),
    );
  const pace = (site) =>
    h(
      "div.beside",
      { title: `Longest: ${format.duration(site.longest_seconds)}` },
      meter(site.mean_seconds / slowest?.mean_seconds, { class: site.straggler ? "warn" : "idle" }),
      h(
        "span.figure",
        { class: site.straggler && "flagged warn" },
        format.duration(site.mean_seconds),
      ),
    );
  const misses = (site) =>
    h(
      "span",
      {
        class: missed(site) ? "flagged warn" : "quiet",
        title: `${site.late} late, ${site.absent} absent`,
      },
      format.count(missed(site)),
    );
  const ends = [
    attendance.round[0],
    Math.min(attendance.round.at(-1) + attendance.rounds_per_bucket - 1, run.rounds),
  ];
  const scale = ends[0]
    ? h(
        "div.row.spread",
        null,
        h("span", null, `Round ${format.count(ends[0])}`),
        h("span", null, format.count(ends[1])),
      )
    : "Rounds";
  const figure = (id, title, show, kind) => ({
    id,
    title,
    by: (site) => site[id],
    cell: (site) => show(site[id]),
    class: `figure ${kind}`,
  });
  return [
    { id: "name", title: "Site", by: (site) => site.name, cell: name },
    {
      title: scale,
      cell: (site) => strip(site, attendance, (first, last) => choose({ first, last })),
      class: "strips",
    },
    {
      id: "pace",
      title: "Time to answer",
      by: (site) => site.mean_seconds,
      cell: pace,
      class: "pace",
    },
    figure("answered", "Answered", format.count, "roomy"),
    { id: "missed", title: "Missed", by: missed, cell: misses, class: "figure wide" },
    figure("bytes_up", "Up", format.bytes, "wide"),
    figure("bytes_down", "Down", format.bytes, "wide"),
    figure("rows", "Rows", format.count, "roomy"),
    figure("share", "Share", format.percent, "roomy"),
    {
      id: "quality",
      title: metric ? format.capital(metricLabel(metric)) : "Quality",
      by: (site) => site.metrics[metric],
      cell: (site) =>
        h(
          "span",
          { class: site === worst && "flagged bad" },
          metricValue(metric ?? "", site.metrics[metric]),
        ),
      class: "figure",
    },
  ];
}
