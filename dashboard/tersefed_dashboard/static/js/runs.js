// What a run's record means: its tone, progress, traffic, quality and settings.

import * as format from "./format.js";

const TONES = {
  running: "busy",
  waiting: "warn",
  converged: "good",
  finished: "good",
  unconverged: "warn",
  diverged: "bad",
  failed: "bad",
};
const FOREMOST = ["accuracy", "auc", "r2", "rmse", "loss"];
const LOWER_IS_BETTER = /loss|err|mse|mae|perplexity|distance|gap|regret/i;
const HIGHER_IS_BETTER = /accuracy|auc|r2|recall|precision|f1|iou|dice/i;

export const tone = (run) => TONES[run.status] ?? "idle";
const kind = (run) => run.kind ?? run.job?.task?.kind;
export const isTable = (run) => !["custom", "bilinear"].includes(kind(run));
/** It has tables and no model, and so no rounds or residual to speak of. */
export const isUnfitted = (run) => ["describe", "kaplan-meier"].includes(kind(run));
export const approach = (run) => (isUnfitted(run) ? kind(run) : run.method);
export const sent = (run) => run.bytes_up + run.bytes_down;
export const inFloat32 = (run) => run.bytes_float32_up + run.bytes_float32_down;
export const saving = (run) => (run.rounds ? inFloat32(run) / sent(run) : null);

/** From 0 to 1: the decades gained towards the tolerance, or the budget used, whichever is more. */
export function progress({ status, residual, rounds, tolerance, round_budget: budget }) {
  if (status === "converged" || status === "finished") return 1;
  const gained = tolerance && residual != null ? Math.log(residual) / Math.log(tolerance) : 0;
  const used = budget && !(tolerance && status === "unconverged") ? rounds / budget : 0;
  return Math.min(Math.max(gained, used), 0.99);
}

/** The names without the baselines, with the one that says most first. */
export function rankedMetrics(names) {
  const rank = (name) => {
    const place = FOREMOST.findIndex((word) => name.toLowerCase().endsWith(word));
    return (name.startsWith("test_") ? 0 : 10) + (place < 0 ? FOREMOST.length : place);
  };
  const own = [...new Set(names)].filter((name) => !name.startsWith("baseline_"));
  return own.sort((a, b) => rank(a) - rank(b));
}

/** 1 if higher is better, −1 if lower is, and 0 if the name does not tell. */
export const direction = (name) => (LOWER_IS_BETTER.test(name) ? -1 : +HIGHER_IS_BETTER.test(name));

export const metricLabel = (name) =>
  name
    .replaceAll("_", " ")
    .replace(/\b(auc|rmse)\b/, (word) => word.toUpperCase())
    .replace(/\br2\b/, "R²");

export function metricValue(name, value) {
  const share = /accuracy|recall/.test(name) && value >= 0 && value <= 1;
  return share ? format.percent(value) : format.number(value);
}

/** The one figure that says how good the model is, or null. */
export function quality(run) {
  const [name] = rankedMetrics(Object.keys(run.metrics));
  if (name) return { name, label: metricLabel(name), value: metricValue(name, run.metrics[name]) };
  return run.loss == null ? null : { label: "loss", value: format.number(run.loss) };
}

/** Nested settings as pairs of a dotted key and a text. */
export function flatten(settings, prefix = "") {
  return Object.entries(settings).flatMap(([key, value]) => {
    if (value?.constructor === Object) return flatten(value, `${prefix}${key}.`);
    return [[prefix + key, settingText(value)]];
  });
}

function settingText(value) {
  if (Array.isArray(value)) return `[${value.map(settingText).join(", ")}]`;
  if (typeof value !== "number" || Number.isInteger(value)) {
    return typeof value === "string" ? value : JSON.stringify(value);
  }
  const short = Number(value.toPrecision(6));
  return Math.abs(short) < 1e-3 ? short.toExponential() : String(short);
}
