// What happened to a run, newest first.

import { h } from "../dom.js";
import * as format from "../format.js";
import { card, choice, empty, showAll } from "../parts.js";
import { table } from "../table.js";

const MOST_ROWS = 200;
const UPSETS = {
  left: "warn",
  late: "warn",
  members: "warn",
  restarted: "warn",
  held: "warn",
  paused: "warn",
  resumed: "warn",
  damaged: "bad",
  rejected: "bad",
  error: "bad",
};

export const isUpset = (event) => event.kind in UPSETS;

export const EVENT_COLUMNS = [
  { title: "Time", cell: (event) => format.moment(event.time), class: "tight quiet wide" },
  { title: "Round", cell: (event) => format.count(event.round), class: "tight figure" },
  {
    title: "Event",
    cell: (event) => h("span.tag", { class: UPSETS[event.kind] ?? "idle" }, event.kind),
    class: "tight",
  },
  { title: "What happened", cell: (event) => event.text, class: "prose" },
];

export function events({ options, events: all }) {
  const only = options.only === "upsets" ? "upsets" : "all";
  const chosen = (only === "all" ? all : all.filter(isUpset)).toReversed();
  const rows = options.all ? chosen : chosen.slice(0, MOST_ROWS);
  const nothing = all.length
    ? empty("No problems", "No site has left, been late or failed.")
    : empty("Nothing has happened yet", "Sites show here as they join, leave or fail.");
  return card(
    format.plural(chosen.length, "event"),
    choice("Events", "only", only, { all: "All", upsets: "Problems" }),
    rows.length ? table("Events", EVENT_COLUMNS, rows, { key: (event) => event.id }) : nothing,
    showAll(rows.length, chosen.length),
  );
}
