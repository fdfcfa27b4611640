// <line-chart>: lines on two axes, read and zoomed by the pointer or the keyboard.
//
// Its `spec` has series ({name, x, y, colour, dashed, stacked, faint}, with x ascending), the axes
// x and y ({title, show, tick, log, whole, fromZero}), and optionally the range of x, a level to
// mark on y, and marks on x. With onzoom(low, high), the view does the zooming, along x alone.

import { h, render } from "./dom.js";
import { named, swatch } from "./parts.js";
import { clipped, dot, drawAxes, drawLines, layOut, measured } from "./plot.js";
import { extent } from "./scales.js";

const REACH = 60;
const LEAST_DRAG = { x: 6, y: 24 };
const KEYS = "The arrow keys read the values, plus zooms in, and minus shows all.";

class LineChart extends HTMLElement {
  #resizes = new ResizeObserver(() => this.#draw());
  #spec;
  #layout;
  #picture;
  /** The `range` of x that the viewer chose, and perhaps the `heights` of y. */
  #zoom;
  /** The x that is being read. */
  #at;
  /** The x at which a drag began, and the pixels down at which it began and is. */
  #drag;

  get spec() {
    return this.#spec;
  }

  set spec(spec) {
    const axes = ({ x, y }) => [x.title, x.log, y.title, y.log].join();
    if (this.#spec && axes(spec) !== axes(this.#spec)) this.#zoom = this.#at = this.#drag = null;
    this.#spec = spec;
    this.#draw();
  }

  connectedCallback() {
    this.#resizes.observe(this);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
  }

  #draw() {
    if (!this.#spec || !this.clientWidth) return;
    const spec = { ...this.#spec, ...this.#zoom };
    this.#layout = layOut(spec, this.clientWidth, this.clientHeight);
    const lines = drawLines(this.#layout);
    this.#picture = [drawAxes(spec, this.#layout), spec.heights ? clipped(this.#layout, lines) : lines];
    this.#render();
  }

  #render() {
    const { series, x, y } = this.#spec;
    const ends = series
      .filter((own) => !own.faint)
      .map((own) => `${own.name} ends at ${y.show(own.y.at(-1))}. `);
    const readings = this.#readings();
    const props = {
      role: "img",
      tabindex: 0,
      "aria-label": `${y.title} by ${x.title}. ${ends.join("")}${KEYS}`,
      onpointerdown: (event) => this.#press(event),
      onpointermove: (event) => this.#move(event),
      onpointerup: () => this.#release(),
      onpointercancel: () => this.#read((this.#drag = null)),
      onpointerleave: ({ pointerType }) => pointerType === "mouse" && this.#read(null),
      onblur: () => !this.#drag && this.#read(null),
      ondblclick: () => this.#zoomTo(),
      onkeydown: (event) => this.#type(event),
    };
    render(this, [
      h("svg", props, this.#picture, h("g.cursor", null, this.#cursor(readings))),
      h("div", { "aria-live": "polite" }, readings.length > 0 && this.#tip(readings)),
      this.#zoom && h("button.button", { onclick: () => this.#zoomTo() }, "Show all"),
    ]);
  }

  /** Each series' nearest point to the x that is being read, if it has one within reach. */
  #readings() {
    if (this.#at == null) return [];
    const left = this.#layout.along.pixel(this.#at);
    return this.#readable()
      .map(({ series, points }) => ({ series, ...nearest(points, left) }))
      .filter((reading) => Math.abs(reading.left - left) <= REACH);
  }

  #readable() {
    return this.#layout.lines
      .map(({ series, points }) => ({ series, points: measured(points) }))
      .filter(({ series, points }) => !series.faint && points.length);
  }

  #cursor(readings) {
    const { box, along } = this.#layout;
    if (this.#at == null) return [];
    const [left, from] = [along.pixel(this.#at), along.pixel(this.#drag?.at ?? this.#at)];
    const [top, bottom] = this.#draggedHeight() ?? [box.top, box.bottom];
    const visible = readings.filter(({ down }) => down > box.top - 1 && down < box.bottom + 1);
    return [
      h("path.band", { d: `M${left} ${top}V${bottom}H${from}V${top}Z` }),
      visible.map((own) => dot(own, 3.5, { "--colour": `var(${own.series.colour})` })),
    ];
  }

  #tip(readings) {
    const { x, y } = this.#spec;
    const left = this.#layout.along.pixel(this.#at);
    const room = this.clientWidth - left;
    const place = room > left ? { left: `${left + 14}px` } : { right: `${room + 14}px` };
    const line = ({ series, value }) =>
      h("div.beside", null, swatch(series), named(series.name), h("b.figure", null, y.show(value)));
    const heading = h("div.quiet", null, x.show(nearest(readings, left).at));
    return h("div.tip", place, heading, readings.map(line));
  }

  #read(at) {
    this.#at = at;
    this.#render();
  }

  #pointed({ clientX, clientY }) {
    const [{ left, top }, { box }] = [this.getBoundingClientRect(), this.#layout];
    return { at: this.#valueAt(clientX - left), down: clamp(clientY - top, box.top, box.bottom) };
  }

  #valueAt(left) {
    const { box, along } = this.#layout;
    return along.value(clamp(left, box.left, box.right));
  }

  #press(event) {
    // A finger only reads, as it must be able to scroll the page.
    if (event.pointerType === "mouse" && !event.button) {
      const { at, down } = this.#pointed(event);
      this.#drag = { at, from: down };
      event.currentTarget.setPointerCapture(event.pointerId);
    }
    this.#move(event);
  }

  #move(event) {
    const { at, down } = this.#pointed(event);
    if (this.#drag) this.#drag.to = down;
    this.#read(at);
  }

  /** The top and bottom of a drag in pixels, if it is tall enough to mean a box. */
  #draggedHeight() {
    if (!this.#drag || this.#spec.onzoom) return null;
    const [top, bottom] = extent([this.#drag.from, this.#drag.to]);
    return bottom - top >= LEAST_DRAG.y ? [top, bottom] : null;
  }

  #release() {
    const { along, up } = this.#layout;
    const ends = [this.#drag?.at, this.#at];
    const heights = this.#draggedHeight()?.map(up.value).reverse();
    this.#drag = null;
    if (ends.some((end) => end == null)) return;
    const [low, high] = extent(ends);
    if (along.pixel(high) - along.pixel(low) >= LEAST_DRAG.x) this.#zoomTo(low, high, heights);
    else this.#render();
  }

  #type(event) {
    const { box, along } = this.#layout;
    const stops = this.#readable()
      .flatMap(({ points }) => points.map(({ at }) => at))
      .sort((a, b) => a - b);
    const at = this.#at ?? stops.at(-1);
    const [left, quarter] = [along.pixel(at), (box.right - box.left) / 4];
    const action = {
      Home: () => this.#read(stops[0]),
      End: () => this.#read(stops.at(-1)),
      ArrowLeft: () => this.#read(stops.findLast((stop) => stop < (this.#at ?? Infinity)) ?? at),
      ArrowRight: () => this.#read(stops.find((stop) => stop > (this.#at ?? -Infinity)) ?? at),
      Escape: () => this.#read(null),
      "+": () => this.#zoomTo(this.#valueAt(left - quarter), this.#valueAt(left + quarter)),
      "-": () => this.#zoomTo(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  /** With no ends, it shows all. */
  #zoomTo(low, high, heights) {
    if (this.#spec.onzoom) this.#spec.onzoom(low, high);
    else this.#zoom = Number.isFinite(low) ? { range: [low, high], heights } : null;
    this.#draw();
  }
}

customElements.define("line-chart", LineChart);

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const nearest = (points, left) =>
  points.reduce((best, own) => (Math.abs(own.left - left) < Math.abs(best.left - left) ? own : best));
