// A run's job with every `auto` resolved, and what its sites agreed on.

import { h } from "../dom.js";
import * as format from "../format.js";
import { card, code, showAll } from "../parts.js";
import { flatten } from "../runs.js";
import { table } from "../table.js";

const MOST_ROWS = 100;

export function settings({ run, options }) {
  const { task = {}, method = {}, ...rest } = run.job;
  const section = (title, values, note) =>
    card(
      title,
      null,
      h(
        "dl.settings.padded",
        null,
        flatten(values).map(([key, text]) => [h("dt", null, key), h("dd", null, code(text))]),
      ),
      note && h("p.padded.quiet.small", null, note),
    );
  const { tables, notes } = run.agreement;
  return [
    run.parameters == null &&
      h(
        "p.quiet",
        null,
        "This is the job as it was given. Its settings are resolved once the sites agree.",
      ),
    h(
      "div.trio",
      null,
      section("Task", task),
      section("Method", method, run.method_reason && `Chosen as ${run.method_reason}.`),
      section("Run", rest),
    ),
    notes.length > 0 &&
      card(
        "The sites agreed",
        null,
        h(
          "div.padded.prose.notes",
          null,
          notes.map((note) => h("p", null, note)),
        ),
      ),
    tables.map(({ title, columns, rows }) => {
      const shown = options.all ? rows : rows.slice(0, MOST_ROWS);
      const described = columns.map((name, index) => ({
        title: format.capital(name),
        cell: (row) => row[index],
      }));
      return card(title, null, table(title, described, shown), showAll(shown.length, rows.length));
    }),
  ];
}
