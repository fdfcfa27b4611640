// The page: the top bar, the state of the link, and whichever view the URL names.

import { h, render } from "./dom.js";
import { Live } from "./live.js";
import { code, icon, loading, notice } from "./parts.js";
import { currentRoute } from "./route.js";
import { isDark, startTheme, toggleTheme } from "./theme.js";
import * as compare from "./views/compare.js";
import * as overview from "./views/overview.js";
import * as run from "./views/run.js";
import * as site from "./views/site.js";

const VIEWS = new Map([
  ["runs", run],
  ["site", site],
  ["compare", compare],
]);
const STALE = " What you see may be out of date. The page recovers by itself.";
const live = new Live(redraw);
let frame;

function redraw() {
  frame ??= requestAnimationFrame(() => {
    frame = null;
    draw();
  });
}

function draw() {
  const route = currentRoute();
  const view = VIEWS.get(route.path[0]) ?? overview;
  const { documents, trouble } = live;
  live.follow(view.needs(route, documents));
  document.title = `${view.title(route, documents)} · tersefed`;
  render(document.getElementById("app"), [
    topBar(view),
    h(
      "main",
      { key: route.path.slice(0, 2).join(), tabindex: "-1" },
      trouble && h("div", { role: "alert" }, troubleNotice(trouble)),
      view.draw(route, documents) ?? (!trouble && loading()),
    ),
  ]);
}

function topBar(view) {
  const tab = (target, href, label) =>
    h("a", { href, "aria-current": view === target && "page" }, label);
  const [tone, state] = live.trouble
    ? ["bad", "Offline"]
    : live.documents.status
      ? ["good", "Live"]
      : ["idle", "Connecting"];
  const other = `Use the ${isDark() ? "light" : "dark"} theme`;
  const onclick = () => {
    toggleTheme();
    redraw();
  };
  return h(
    "header.top",
    null,
    h(
      "div",
      null,
      h(
        "a.brand",
        { href: "#/", "aria-label": "tersefed" },
        h("img", { src: "static/icon.svg", alt: "", width: 24, height: 24 }),
        h("span.wide", null, "tersefed"),
      ),
      h(
        "nav",
        { "aria-label": "Views" },
        tab(overview, "#/", "Overview"),
        tab(compare, "#/compare", "Compare"),
      ),
      h("span.link", { role: "status" }, h("span.dot", { class: tone }), state),
      h(
        "button.theme",
        { onclick, title: other, "aria-label": other },
        icon(isDark() ? "sun" : "moon"),
      ),
    ),
  );
}

function troubleNotice({ where, text }) {
  const strong = (words) => h("strong", null, words, " ");
  if (where === "token") {
    return notice(
      "bad",
      strong("The dashboard's token has changed."),
      "Open the link that ",
      code("tersefed dashboard"),
      " printed.",
    );
  }
  if (where === "dashboard") return notice("bad", strong("The dashboard does not answer."), STALE);
  return notice(
    "bad",
    strong("The coordinator cannot be read."),
    text,
    live.documents.status && STALE,
  );
}

// The token is a cookie by now, and must not stay in the address bar or the history.
history.replaceState(null, "", location.pathname + location.hash);
let place = currentRoute().path.slice(0, 2).join();
addEventListener("hashchange", () => {
  const before = place;
  place = currentRoute().path.slice(0, 2).join();
  draw();
  if (place === before) return;
  scrollTo(0, 0);
  document.querySelector("main").focus({ preventScroll: true });
});
startTheme(redraw);
draw();
