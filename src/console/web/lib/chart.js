// Line charts of the last few minutes.

import { div, span } from "./dom.js";

const WINDOW_MS = 300000;
/** Samples are taken only while their view is open. */
const MAX_GAP_MS = 30000;

/**
 * Adds a sample, and forgets those that no chart shows any more.
 * @param {Sample[]} samples
 * @param {(number | null)[]} values
 */
export function addSample(samples, values) {
  samples.push({ at: Date.now(), values });
  samples.splice(
    0,
    samples.findIndex(({ at }) => at > Date.now() - WINDOW_MS),
  );
  return samples;
}

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: (Node | string)[]) => Element} */
function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/** @type {(samples: Sample[], index: number, x: (at: number) => number, y: (value: number) => number) => Element} */
function line(samples, index, x, y) {
  const steps = samples.map(({ at, values }, position) => {
    const value = values[index] ?? null;
    if (value === null) return "";
    const point = `${x(at).toFixed(1)} ${y(value).toFixed(1)}`;
    const before = samples[position - 1];
    return before && before.values[index] !== null && at - before.at < MAX_GAP_MS ? `L${point}` : `M${point}h0`;
  });
  return svg("path", { d: steps.join(""), class: `series-${index}` });
}

/** @param {Sample[]} samples */
const highest = (samples) => Math.max(0, ...samples.flatMap(({ values }) => values.map((value) => value ?? 0)));

/**
 * @param {Sample[]} samples
 * @param {string[]} names
 * @param {(value: number | null | undefined) => string} format
 * @param {number} least The lowest top of the scale, which doubles until the values fit.
 * @param {number} [width]
 */
export function chart(samples, names, format, least, width = 560) {
  const [height, left, bottom] = [170, 72, 148];
  const top = least * 2 ** Math.max(0, Math.ceil(Math.log2(highest(samples) / least)));
  const now = samples.at(-1)?.at ?? 0;
  const minutes = now - (samples[0]?.at ?? now) > 60000 ? WINDOW_MS / 60000 : 1;
  /** @param {number} at */
  const x = (at) => width - 4 - ((now - at) / (minutes * 60000)) * (width - left - 4);
  /** @param {number} value */
  const y = (value) => 8 + (1 - value / top) * (bottom - 8);
  const grid = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const times = [
    svg("text", { x: left, y: height - 4 }, `${minutes} min ago`),
    svg("text", { x: width, y: height - 4, "text-anchor": "end" }, "now"),
  ];
  const legend = names.map((name, index) =>
    span(`series-${index}`, `● ${name} ${format(samples.at(-1)?.values[index])}`),
  );
  const attributes = {
    class: "chart",
    viewBox: `0 0 ${width} ${height}`,
    role: "img",
    "aria-label": `Chart of ${names.join(", ")}`,
  };
  return [
    div("row", legend),
    svg("svg", attributes, ...grid, ...times, ...names.map((_, index) => line(samples, index, x, y))),
  ];
}

/** @param {Sample[]} samples */
export function sparkline(samples) {
  if (samples.length < 2) return "";
  const [first, last, top] = [samples[0]?.at ?? 0, samples.at(-1)?.at ?? 0, highest(samples) || 1];
  const path = line(
    samples,
    0,
    (at) => 94 - (92 * (last - at)) / (last - first || 1),
    (value) => 18 - (16 * value) / top,
  );
  return svg("svg", { class: "sparkline", viewBox: "0 0 96 20", "aria-hidden": "true" }, path);
}
