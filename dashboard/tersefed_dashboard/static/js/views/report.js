// A table's report.html, as its result folder has it, and its CSV files.

import { h } from "../dom.js";
import { code, empty, icon } from "../parts.js";

const REPORT = "report.html";

export function report({ run, files }) {
  if (!files.includes(REPORT)) return h("div.card", null, missing(run));
  const url = (file) => `api/runs/${run.id}/${file}`;
  const download = (file) =>
    h(
      "a.button",
      { key: file, class: file === REPORT && "primary", href: url(file), download: true },
      icon("download"),
      file,
    );
  return [
    h(
      "div.row",
      { role: "group", "aria-label": "Downloads" },
      [REPORT, ...files.filter((file) => file !== REPORT)].map(download),
    ),
    h("iframe.card.report", {
      key: run.uid,
      title: "The report",
      // It may run nothing. The origin is shared only so that its height can be read.
      sandbox: "allow-same-origin",
      src: url(REPORT),
      onload: fit,
    }),
  ];
}

function missing(run) {
  if (!run.ended) return empty("No report yet", "It is ready when the run ends.");
  if (run.parameters == null) return empty("No report", "The run ended before it had a model.");
  return empty("Too large to show here", code("tersefed export"), " writes its report.");
}

function fit({ target: frame }) {
  const body = frame.contentDocument?.body;
  if (!body) return;
  new ResizeObserver(() => (frame.style.height = `${body.offsetHeight + 1}px`)).observe(body);
}
