// The pieces that every view is made of.

import { h } from "./dom.js";
import * as format from "./format.js";
import { choose, href, natural } from "./route.js";
import { quality, tone } from "./runs.js";

const ICONS = {
  alert: "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5M8 5v3.5M8 11v.01",
  download: "M8 2.5v8M4.75 7.5 8 10.75l3.25-3.25M3 13.5h10",
  moon: "M13.5 9.5A5.75 5.75 0 0 1 6.5 2.5a5.75 5.75 0 1 0 7 7",
  sun: `M8 5.25a2.75 2.75 0 1 0 0 5.5 2.75 2.75 0 0 0 0-5.5M8 1v1.5M8 13.5V15M1 8h1.5M13.5 8H15
    M3 3l1.1 1.1M11.9 11.9 13 13M3 13l1.1-1.1M11.9 4.1 13 3`,
};
const SITE_TONES = { online: "good", offline: "bad" };

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

export const code = (text) => h("code", null, text);
export const under = (...text) => h("span.under", null, text);
export const named = (name) => h("bdi.name", { title: name }, name);
export const siteLink = (name) => h("a.site", { href: href(["site"], { name }) }, named(name));
export const badge = (run) => h("span.badge", { class: tone(run) }, h("span.dot"), run.status);

export const siteDot = (state) =>
  h("span.dot", {
    class: SITE_TONES[state] ?? "idle",
    role: "img",
    "aria-label": state,
    title: state,
  });

export const swatch = ({ colour, dashed }) =>
  h("span.swatch", { "--colour": `var(${colour})`, class: dashed && "dashed" });

export const meter = (share, props) =>
  h("span.meter", { "--share": share || 0, ...props }, h("span"));

export const notice = (tone, ...text) =>
  h("div.notice", { class: tone }, icon("alert"), h("p", null, text));

export const empty = (title, ...advice) =>
  h("div.empty", null, h("strong", null, title), h("p", null, advice));

export const loading = () => h("div.empty", null, "Loading…");

export const card = (title, aside, ...body) =>
  h("section.card", null, h("header", null, h("h2", null, title), aside), body);

/** Each tile is [label, value, note]. */
export const tiles = (...each) =>
  h(
    "dl.card.tiles",
    null,
    each
      .filter(Boolean)
      .map(([label, value, note]) =>
        h(
          "div.tile",
          null,
          h("dt", null, label),
          h("dd", { title: value }, value),
          h("dd", null, note),
        ),
      ),
  );

export function qualityCell(run) {
  const figure = quality(run);
  return figure ? [figure.value, under(figure.label)] : format.NONE;
}

/** Buttons of which one is pressed. `labels` maps each value of the URL's `option` to its text. */
export const choice = (title, option, current, labels) =>
  h(
    "div.choice",
    { role: "group", "aria-label": title },
    Object.entries(labels).map(([value, label]) =>
      h(
        "button",
        { "aria-pressed": String(value === current), onclick: () => choose({ [option]: value }) },
        label,
      ),
    ),
  );

/** `entries` are pairs of a value and its text. */
export const menu = (title, current, entries, pick) =>
  h(
    "select",
    { "aria-label": title, value: current, onchange: (event) => pick(event.target) },
    entries.map(([value, label]) => h("option", { key: value, value }, label)),
  );

export function roundWindow(options) {
  const [first, last] = [natural(options.first), natural(options.last)];
  return first && last && first > last ? { first: last, last: first } : { first, last };
}

export function windowControl(options, rounds) {
  const field = (option, label, placeholder) =>
    h("input", {
      "aria-label": label,
      inputmode: "numeric",
      placeholder,
      value: options[option] ?? "",
      onchange: (event) => choose({ [option]: natural(event.target.value.replace(/\D/g, "")) }),
    });
  return (
    rounds > 0 &&
    h(
      "div.row.window",
      null,
      (options.first || options.last) &&
        h("button.button", { onclick: () => choose({ first: null, last: null }) }, "Show all"),
      "Rounds",
      field("first", "First round", "1"),
      "to",
      field("last", "Last round", format.count(rounds)),
    )
  );
}

/** A footer that says how many rows are hidden, and shows them. */
export const showAll = (shown, total) =>
  shown < total &&
  h(
    "footer",
    null,
    `${format.count(shown)} of ${format.count(total)}. `,
    h("button.more", { onclick: () => choose({ all: 1 }) }, "Show all"),
  );
