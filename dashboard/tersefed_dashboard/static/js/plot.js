// The picture in a <line-chart>: where each point lies, and the SVG of its lines and axes.

import { h } from "./dom.js";
import * as format from "./format.js";
import { extent, scale } from "./scales.js";

const MARGIN = { top: 10, right: 24, bottom: 42, left: 56 };
const LETTER = 7;
const TICK_ROOM = { x: 75, y: 30 };
const FEW_POINTS = 25;
const MANY_POINTS = 500;

/** The box of the axes, their scales, and each series with its points in pixels. */
export function layOut({ series, x, y, level, range, heights }, width, height) {
  const all = stack(series).map((line) => ({
    ...line,
    points: line.points.filter(({ at, top }) => fits(at, x) && fits(top, y)),
  }));
  range ??= extent(all.flatMap(({ points }) => points.map(({ at }) => at)));
  const lines = all.map((line) => ({ ...line, points: crop(line.points, range, x, y) }));
  const tops = lines.flatMap(({ points }) => points.map(({ top }) => top));
  const also = [level, y.fromZero ? 0 : null].filter((value) => fits(value, y));
  const box = { top: MARGIN.top, right: width - MARGIN.right, bottom: height - MARGIN.bottom };
  heights ??= extent([...tops, ...also]);
  const up = scale(heights, [box.bottom - (y.fromZero ? 0 : 8), box.top], y);
  const rungs = up.ticks(Math.min((box.bottom - box.top) / TICK_ROOM.y, 8));
  const longest = Math.max(...rungs.map((value) => label(value, y).length));
  box.left = Math.max(MARGIN.left, LETTER * longest + 12);
  const along = scale(range, [box.left, box.right], x);
  for (const point of lines.flatMap(({ points }) => points)) {
    Object.assign(point, { left: along.pixel(point.at), down: up.pixel(point.top) });
  }
  return { box, along, up, rungs, lines };
}

const fits = (value, { log }) => Number.isFinite(value) && (!log || value > 0);
const label = (value, { tick = format.tick }) => tick(value);

/** A stacked series, which has the same x as the others, lies on those before it. */
function stack(series) {
  let below = [];
  return series.map((own) => {
    const tops = own.stacked ? own.y.map((value, index) => value + (below[index] ?? 0)) : own.y;
    if (own.stacked) below = tops;
    const points = own.x.map((at, index) => ({ at, value: own.y[index], top: tops[index] }));
    return { series: own, points };
  });
}

/** The points in the range. Where the line crosses an end, it gets a point with no value. */
function crop(points, [low, high], x, y) {
  const crossing = (at) => {
    const after = points.findIndex((point) => point.at >= at);
    if (after <= 0 || points[after].at === at) return [];
    const [a, b] = [points[after - 1], points[after]];
    const ratio = x.log && Math.log(at / a.at) / Math.log(b.at / a.at);
    const share = x.log ? ratio : (at - a.at) / (b.at - a.at);
    return [{ at, top: y.log ? a.top * (b.top / a.top) ** share : a.top + share * (b.top - a.top) }];
  };
  const inside = points.filter(({ at }) => at >= low && at <= high);
  return [...crossing(low), ...inside, ...crossing(high)];
}

export function drawAxes({ x, y, level, marks = [] }, { box, along, up, rungs }) {
  const across = (value) => `M${box.left} ${up.pixel(value)}H${box.right}`;
  const upright = (at) => `M${along.pixel(at)} ${box.top}V${box.bottom}`;
  const ticks = along.ticks((box.right - box.left) / TICK_ROOM.x);
  const notches = ticks.map((at) => `M${along.pixel(at)} ${box.bottom}v4`).join("");
  return [
    h("path.grid", { d: rungs.map(across).join("") }),
    h("path.axis", { d: `M${box.left} ${box.bottom}H${box.right}${notches}` }),
    rungs.map((value) => h("text.y", { x: box.left - 8, y: up.pixel(value) + 4 }, label(value, y))),
    ticks.map((at) => h("text.x", { x: along.pixel(at), y: box.bottom + 18 }, label(at, x))),
    h("text", { x: (box.left + box.right) / 2, y: box.bottom + 35 }, x.title),
    fits(level, y) && h("path.level", { d: across(level) }),
    h("path.marks", { d: marks.map(upright).join("") }),
  ];
}

export function drawLines({ box, lines }) {
  const route = (points) =>
    points.map(({ left, down }) => `${left.toFixed(1)} ${down.toFixed(1)}`).join("L");
  let below;
  const area = (points) => {
    below ??= points.map(({ left }) => ({ left, down: box.bottom }));
    const outline = `M${route([...points, ...below.toReversed()])}Z`;
    below = points;
    return h("path.area", { d: outline });
  };
  return lines.map(({ series: { colour, dashed, stacked, faint }, points }) => {
    const kinds = { dashed, faint, dense: points.length > MANY_POINTS };
    const dotted = points.length === 1 || (points.length <= FEW_POINTS && !stacked && !dashed);
    return (
      points.length > 0 &&
      h(
        "g.series",
        {
          "--colour": `var(${colour})`,
          class: Object.keys(kinds)
            .filter((kind) => kinds[kind])
            .join(" "),
        },
        stacked && area(points),
        h("path.line", { d: `M${route(points)}` }),
        dotted && measured(points).map((point) => dot(point, points.length > 1 ? 2.5 : 4.5)),
      )
    );
  });
}

/** Hides what lies above or below the axes. */
export function clipped({ box }, picture) {
  const [y, width, height] = [box.top, box.right + MARGIN.right, box.bottom - box.top];
  return h("svg", { y, width, height, viewBox: `0 ${y} ${width} ${height}` }, picture);
}

export const measured = (points) => points.filter(({ value }) => value != null);
export const dot = ({ left, down }, r, props) => h("circle", { cx: left, cy: down, r, ...props });
