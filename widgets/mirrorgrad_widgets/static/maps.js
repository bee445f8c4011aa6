// The figures of explore that are made of cells: gradient sizes, boundaries and the loss surface.
import { drawing, footLabel, overIterations, placed, sideLabel, tickText, ticks } from "./chart.js";
import { CLASSES, SIGNED, SIZED, byClass, byLevel, colourKey, paintCells, rgb } from "./colours.js";
import { html, svg } from "./dom.js";

const MAX_ROW_LABELS = 7;

export function createGradientMap({ rows, cells, count, low, high }, onPick) {
  const every = Math.ceil(rows.length / MAX_ROW_LABELS);
  const labels = rows.map((name, at) => at % every === 0 && sideLabel(name, (100 * (at + 0.5)) / rows.length));
  const caption = [html("b", {}, "Gradient norm"), colourKey(SIZED, low, high, cells)];
  const pixels = paintCells(cells, byLevel(SIZED), "Gradient norm by layer and iteration");
  const map = overIterations("mg-map", caption, count - 1, onPick, pixels, ...labels.filter(Boolean));
  map.element.style.setProperty("--mg-labels", `${Math.max(...rows.map((name) => name.length)) + 1}ch`);
  return map;
}

export function createPlot({ kind, title, across, up, points, path, cells, axes, low, high }) {
  const clamp = (percent) => Math.min(Math.max(percent, -1e4), 1e4);
  const x = (value) => clamp((100 * (value - across[0])) / (across[1] - across[0]));
  const y = (value) => clamp((100 * (up[1] - value)) / (up[1] - up[0]));
  const line = (name, pairs) =>
    svg("polyline", { class: name, points: pairs.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") });

  function dot([a, b, target], name = "mg-dot") {
    const node = placed(html("i", { class: name }), { left: x(a), top: y(b) });
    if (target === undefined) return node;
    if (kind === "classes") node.classList.add(`mg-shape-${target % 3}`);
    node.style.background = rgb(kind === "classes" ? (CLASSES[target] ?? [0, 0, 0]) : SIGNED(target));
    return node;
  }

  const [under, over] = [html("div"), html("div")];
  const inner = html(
    "div",
    { class: "mg-clipped" },
    cells ? paintCells(cells, byLevel(SIZED), title) : under,
    path && drawing(line("mg-path", path)),
    ...(points ?? []).map((point) => dot(point)),
    over,
  );
  const area = html(
    "div",
    { class: "mg-area" },
    inner,
    ...ticks(...across, 4).map((tick) => footLabel(tickText(tick), x(tick))),
    ...ticks(...up, 4).map((tick) => sideLabel(tickText(tick), y(tick))),
  );
  const caption = html(
    "figcaption",
    {},
    html("b", {}, title),
    axes && html("span", {}, `${axes[0]} →, ${axes[1]} ↑`),
    cells && colourKey(SIZED, low, high, cells),
  );

  function show({ cells: field, curve, position }) {
    // Paler than the samples, which lie on top.
    const colourOf = kind === "classes" ? byClass : byLevel((level) => SIGNED(level / 2));
    under.replaceChildren(field ? paintCells(field, colourOf, title) : "");
    over.replaceChildren(position ? dot(position, "mg-position") : "");
    if (!curve) return;
    const step = (across[1] - across[0]) / (curve.length - 1);
    const pairs = curve.map((value, at) => [across[0] + at * step, value]);
    over.replaceChildren(drawing(line("mg-fit", pairs.filter(([, value]) => value !== null))));
  }
  return { element: html("figure", { class: `mg-plot mg-plot-${kind}` }, caption, area), show };
}
