// A curve over the iterations, with a cursor. A click or a drag on it moves the slider.
// Positions are percentages, so that the plot stretches and its text does not.
import { html, svg } from "./dom.js";

export function tickText(value) {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e5)) return value.toExponential(1).replace(/\.0|\+/g, "");
  return String(Number(value.toPrecision(6)));
}

// Round numbers from low to high: at most `count` steps of 1, 2 or 5 times a power of ten.
export function ticks(low, high, count, smallest = 0) {
  const rough = Math.max((high - low) / count, smallest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length: length || 0 }, (_, at) => (first + at) * step);
}

export function placed(node, position) {
  for (const [side, percent] of Object.entries(position)) node.style[side] = `${percent}%`;
  return node;
}

export const sideLabel = (text, top) => placed(html("span", { class: "mg-tick-y" }, text), { top });
export const footLabel = (text, left) => placed(html("span", { class: "mg-tick-x" }, text), { left });

export function drawing(...shapes) {
  return svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, ...shapes);
}

// A figure whose width stands for the iterations from 0 to `last`.
export function overIterations(name, caption, last, onPick, ...parts) {
  const cursor = html("div", { class: "mg-cursor" });
  const x = (index) => (100 * index) / Math.max(last, 1);
  const labels = ticks(0, last, 5, 1).map((tick) => footLabel(tick, x(tick)));
  const area = html("div", { class: "mg-area" }, ...parts, ...labels, cursor);

  function pick(event) {
    if (!(event.buttons & 1)) return;
    const box = area.getBoundingClientRect();
    onPick(Math.round(((event.clientX - box.left) / box.width) * last));
  }
  area.addEventListener("pointerdown", pick);
  area.addEventListener("pointermove", pick);
  return {
    element: html("figure", { class: name }, html("figcaption", {}, ...caption), area),
    show: (index) => placed(cursor, { left: x(index) }),
  };
}

function keyOfCurve({ name, dashes }, at) {
  const sample = svg("line", { x2: 26, y1: 4, y2: 4, "stroke-dasharray": dashes });
  return html("span", { class: `mg-key mg-series-${at}` }, svg("svg", { width: 26, height: 8 }, sample), name);
}

export function createChart({ title, log, fault, series, current }, last, onPick) {
  const values = series.flatMap(({ points }) => points.map(([, value]) => value));
  const heights = log ? values.filter(Boolean).map(Math.log10) : values;
  let [low, high] = heights.length ? [Math.min(...heights), Math.max(...heights)] : [0, 1];
  if (low === high) [low, high] = [low - (Math.abs(low) || 1), high + (Math.abs(high) || 1)];
  // A log scale has no zero, but a gradient that has died must show: it gets a line of its own.
  const hasZero = log && values.includes(0);
  const foot = hasZero ? low - (high - low) / 5 : low;
  const scaled = (value) => (log ? Math.max(Math.log10(value), foot) : value);
  const levels = ticks(low, high, 4, log ? 1 : 0).map((tick) => [tick, log ? 10 ** tick : tick]);
  if (hasZero) levels.push([foot, 0]);
  const x = (index) => (100 * index) / Math.max(last, 1);
  const y = (height) => 97 - 94 * ((height - foot) / (high - foot));

  const plot = drawing(
    ...levels.map(([tick]) => svg("line", { class: "mg-grid", x2: 100, y1: y(tick), y2: y(tick) })),
    ...series.map(({ points, dashes }, at) =>
      svg("polyline", {
        "stroke-dasharray": dashes,
        class: `mg-curve mg-series-${at}${series.length > 1 && at === current ? " mg-on" : ""}`,
        points: points.map(([index, value]) => `${x(index)},${y(scaled(value))}`).join(" "),
      }),
    ),
    fault !== null && svg("line", { class: "mg-fault", x1: x(fault), x2: x(fault), y2: 100 }),
  );
  const named = series.length > 1 ? series : [];
  const caption = [
    html("b", {}, log ? `${title}, log scale` : title),
    ...named.map(keyOfCurve),
    fault !== null && html("span", { class: "mg-warning" }, `NaN or inf at iteration ${fault}`),
  ];
  const labels = levels.map(([tick, value]) => sideLabel(tickText(value), y(tick)));
  return overIterations("mg-chart", caption, last, onPick, plot, ...labels);
}
