// The runs that are under way or lately ended, and the sites.

import { h } from "../dom.js";
import * as format from "../format.js";
import {
  badge,
  card,
  code,
  empty,
  meter,
  named,
  notice,
  qualityCell,
  showAll,
  siteDot,
  siteLink,
  tiles,
  under,
} from "../parts.js";
import { budgetLeft, protection, toApprove } from "../privacy.js";
import { choose, href, natural, naturals } from "../route.js";
import { approach, inFloat32, progress, saving, sent, tone } from "../runs.js";
import { compareText, sorted, table } from "../table.js";
import { MOST_RUNS } from "./compare.js";

const PAGE = 15;
const MOST_QUEUED = 5;
const MOST_SITES = 120;
const MOST_NOTICES = 4;
const SITE_ORDER = ["offline", "invited", "online", "expired", "revoked"];
const EXPLAINED = ["failed", "diverged", "queued"];

const pageSize = (options) => Math.min(natural(options.ended) ?? PAGE, 1e9);
const expected = (site) => site.state !== "revoked" && site.state !== "expired";

export const title = () => "Overview";
/** A filter and a sort look at every run, and not only at those on show. */
export const needs = ({ options }) => ({
  ended: options.find || options.sort ? 0 : pageSize(options),
});

export function draw({ options }, { status }) {
  if (!status) return null;
  const runs = status.runs.toReversed();
  const held = runs.filter((run) => !run.ended && run.status !== "queued" && run.message);
  return [
    h(
      "div.row.spread",
      null,
      h("h1", null, "Overview"),
      h("span.quiet", null, `Coordinator at ${status.address}`),
    ),
    held
      .slice(0, MOST_NOTICES)
      .map((run) =>
        notice(
          "warn",
          h("a", { href: href(["runs", run.id]) }, h("strong", null, `#${run.id} ${run.name}`)),
          " ",
          run.message,
          run.waiting_since && ` It has waited ${format.waited(run.waiting_since)}.`,
        ),
      ),
    summary(runs, status),
    runsCard(runs, status.run_count, options),
    sitesCard(status.sites, options),
  ];
}

function summary(runs, { sites, disk }) {
  const having = (list, test) => list.filter(test).length;
  const total = (figure) => runs.reduce((sum, run) => sum + figure(run), 0);
  const [bytes, plain] = [total(sent), total(inFloat32)];
  const states = ["waiting", "queued"].map(
    (state) => `${format.count(having(runs, (run) => run.status === state))} ${state}`,
  );
  const [online, invited] = [having(sites, (site) => site.online), having(sites, expected)];
  const missing =
    online < invited ? `${format.count(invited - online)} not connected` : "all connected";
  return tiles(
    ["Running", format.count(having(runs, (run) => run.status === "running")), states.join(", ")],
    [
      "Sites online",
      `${format.count(online)} of ${format.count(invited)}`,
      invited ? missing : "none invited",
    ],
    ["Sent", format.bytes(bytes), `in ${format.plural(having(runs, sent), "run")}`],
    [
      "Saved",
      format.bytes(Math.max(plain - bytes, 0)),
      plain > bytes ? `${format.factor(plain / bytes)} less than float32` : "against float32",
    ],
    ["Free disk", format.bytes(disk.free_bytes), `of ${format.bytes(disk.total_bytes)}`],
  );
}

function runsCard(runs, count, options) {
  if (!runs.length) {
    return card(
      "Runs",
      null,
      empty(
        "No runs yet",
        "Start one with ",
        code("tersefed submit JOB --state DIR"),
        " and it shows here at once.",
      ),
    );
  }
  const picked = naturals(options.pick);
  const words = (options.find ?? "").toLowerCase().split(/\s+/);
  const found = runs.filter((run) =>
    words.every((word) =>
      [`#${run.id}`, run.name, run.method, run.status, run.submitter]
        .join(" ")
        .toLowerCase()
        .includes(word),
    ),
  );
  const columns = runColumns(picked);
  const most = pageSize(options);
  const rows = options.sort
    ? sorted(found, columns, options.sort).slice(0, most)
    : foremost(found, most);
  const total = options.find ? found.length : count;
  const search = h("input", {
    type: "search",
    placeholder: "Filter runs",
    "aria-label": "Filter runs",
    size: 12,
    value: options.find ?? "",
    oninput: (event) => choose({ find: event.target.value }),
  });
  const compare = picked.length
    ? h(
        "a.button.primary",
        { href: href(["compare"], { runs: picked.join() }) },
        `Compare ${picked.length}`,
      )
    : h("button.button", { disabled: true, title: "Tick the runs to compare" }, "Compare");
  return card(
    "Runs",
    h("div.beside", null, search, compare),
    rows.length
      ? table("Runs", columns, rows, { key: (run) => run.id, sort: options.sort, kind: "runs" })
      : empty("No run matches", "The filter looks at names, methods, states and submitters."),
    rows.length < total &&
      h(
        "footer",
        null,
        `${format.count(rows.length)} of ${format.count(total)}. `,
        h("button.more", { onclick: () => choose({ ended: 3 * most }) }, "Show more"),
      ),
  );
}

/** Those under way, the head of the queue, and the latest that ended. `runs` are newest first. */
function foremost(runs, most) {
  const queued = runs.filter((run) => run.status === "queued").reverse();
  return [
    ...runs.filter((run) => !run.ended && run.status !== "queued").slice(-most),
    ...queued.slice(0, Math.ceil((most * MOST_QUEUED) / PAGE)),
    ...runs
      .filter((run) => run.ended)
      .sort((a, b) => b.ended - a.ended)
      .slice(0, most),
  ];
}

function runColumns(picked) {
  const tick = (run) =>
    h("input", {
      type: "checkbox",
      "aria-label": `Compare run ${run.id}`,
      checked: picked.includes(run.id),
      disabled: picked.length >= MOST_RUNS && !picked.includes(run.id),
      onchange: (event) => {
        const others = picked.filter((id) => id !== run.id);
        choose({ pick: (event.target.checked ? [...others, run.id] : others).join() });
      },
    });
  const about = (run) => [`#${run.id}`, approach(run), protection(run)].filter(Boolean).join(" · ");
  const name = (run) => [
    h("a", { href: href(["runs", run.id]) }, named(run.name), under(about(run))),
    EXPLAINED.includes(run.status) &&
      h("span.why", { class: tone(run), title: run.message }, run.message),
  ];
  const state = (run) => [badge(run), run.waiting_since && under(format.waited(run.waiting_since))];
  const submitted = (run) => [
    format.ago(run.submitted),
    run.submitter && h("span.under.who", { title: run.submitter }, `by ${run.submitter}`),
  ];
  const bar = (run) =>
    h(
      "div.beside",
      null,
      meter(progress(run), { class: tone(run) }),
      h("span.figure.quiet.small", null, `${Math.floor(100 * progress(run))}%`),
    );
  const figure = (id, title, by, show, kind) => ({
    id,
    title,
    by,
    cell: (run) => show(by(run)),
    class: `figure ${kind}`,
  });
  return [
    { title: h("span.unseen", null, "Compare"), cell: tick, class: "tight" },
    { id: "name", title: "Run", by: (run) => run.name, cell: name },
    { id: "status", title: "State", by: (run) => run.status, cell: state, class: "state" },
    { id: "progress", title: "Progress", by: progress, cell: bar, class: "progress" },
    figure("rounds", "Rounds", (run) => run.rounds, format.count, "wide"),
    figure("residual", "Residual", (run) => run.residual, format.power, "roomy"),
    { title: "Quality", cell: qualityCell, class: "figure quality" },
    figure("sent", "Sent", sent, format.bytes, "roomy"),
    figure("saved", "Saved", saving, format.factor, "saved"),
    figure("seconds", "Time", (run) => run.seconds, format.duration, "roomy"),
    {
      id: "submitted",
      title: "Submitted",
      by: (run) => run.submitted,
      cell: submitted,
      class: "figure quiet wide",
    },
  ];
}

function sitesCard(sites, options) {
  if (!sites.length) {
    return card(
      "Sites",
      null,
      empty(
        "No sites yet",
        "Make a token with ",
        code("tersefed invite NAME --state DIR"),
        " and give it to ",
        code("tersefed worker --join"),
        " at the site.",
      ),
    );
  }
  const rank = (site) => SITE_ORDER.indexOf(site.state);
  const ordered = sites.toSorted((a, b) => rank(a) - rank(b) || compareText(a.name, b.name));
  const shown = options.all ? ordered : ordered.slice(0, MOST_SITES);
  return card(
    "Sites",
    null,
    h(
      "ul.members.padded",
      { "aria-label": "Sites" },
      shown.map((site) =>
        h(
          "li",
          { key: site.name },
          siteDot(site.state),
          h(
            "div",
            null,
            siteLink(site.name),
            under(doing(site)),
            budgetLeft(site) && under(budgetLeft(site)),
          ),
        ),
      ),
    ),
    showAll(shown.length, sites.length),
  );
}

function doing(site) {
  const { state, run, last_seen: seen } = site;
  if (site.paused) return "paused by its owner";
  if (toApprove(site)) return `has yet to approve ${toApprove(site)}`;
  if (state === "invited") return "not joined yet";
  if (state === "expired") return "invitation expired";
  if (state === "offline" && seen) return `offline, seen ${format.ago(seen)}`;
  if (state !== "online") return state;
  return run
    ? ["online, in ", h("a", { href: href(["runs", run]) }, `run #${run}`)]
    : "online, idle";
}
