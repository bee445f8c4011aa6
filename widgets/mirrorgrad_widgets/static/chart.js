// A curve over the iterations, with a cursor. A click or a drag on it moves the slider.
import { html, svg } from "./dom.js";

const [WIDTH, HEIGHT] = [480, 124];
const [LEFT, RIGHT, TOP, BOTTOM] = [52, WIDTH - 14, 8, HEIGHT - 20];

function tickText(value) {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e5)) return value.toExponential(0).replace("+", "");
  return String(Number(value.toPrecision(6)));
}

// Round numbers from low to high: at most `count` steps of 1, 2 or 5 times a power of ten.
function ticks(low, high, count, smallest = 0) {
  const rough = Math.max((high - low) / count, smallest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length: length || 0 }, (_, at) => (first + at) * step);
}

export function createChart({ title, log, fault, series }, last, onPick) {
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
  const x = (index) => LEFT + ((RIGHT - LEFT) * index) / Math.max(last, 1);
  const y = (height) => BOTTOM - (BOTTOM - TOP) * ((height - foot) / (high - foot));

  const rule = (name, index) =>
    svg("line", { class: name, x1: x(index), x2: x(index), y1: TOP, y2: BOTTOM });
  const cursor = rule("mg-cursor", 0);
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${title} by iteration` },
    ...levels.flatMap(([tick, value]) => [
      svg("line", { class: "mg-grid", x1: LEFT, x2: RIGHT, y1: y(tick), y2: y(tick) }),
      svg("text", { x: LEFT - 6, y: y(tick) + 4, "text-anchor": "end" }, tickText(value)),
    ]),
    ...ticks(0, last, 6, 1).map((tick) =>
      svg("text", { x: x(tick), y: HEIGHT - 4, "text-anchor": "middle" }, tick),
    ),
    ...series.map(({ points }, at) =>
      svg("polyline", {
        class: `mg-curve mg-series-${at}`,
        points: points.map(([index, value]) => `${x(index)},${y(scaled(value))}`).join(" "),
      }),
    ),
    fault !== null && rule("mg-fault", fault),
    cursor,
  );

  function pick(event) {
    if (!(event.buttons & 1)) return;
    const box = plot.getBoundingClientRect();
    const across = ((event.clientX - box.left) / box.width) * WIDTH;
    onPick(Math.round(((across - LEFT) / (RIGHT - LEFT)) * last));
  }
  plot.addEventListener("pointerdown", pick);
  plot.addEventListener("pointermove", pick);

  const named = series.length > 1 ? series : [];
  const caption = html(
    "figcaption",
    {},
    html("b", {}, log ? `${title}, log scale` : title),
    ...named.map(({ name }, at) => html("span", { class: `mg-key mg-series-${at}` }, name)),
    fault !== null && html("span", { class: "mg-warning" }, `NaN or inf from iteration ${fault}`),
  );
  return {
    element: html("figure", { class: "mg-chart" }, caption, plot),
    show: (index) => cursor.setAttribute("transform", `translate(${x(index) - LEFT})`),
  };
}
