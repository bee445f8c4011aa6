// What an overlay writes on each card, and in which colour.
import { CLASSES, SIZED, colourKey } from "./colours.js";
import { html } from "./dom.js";

// One scale for every frame, so that a gradient is seen to shrink as training goes on.
const [LEAST_DECADE, GREATEST_DECADE] = [-5, 1];

// From 0 to 1. A norm that is not finite arrives as null.
export function strength(norm) {
  if (norm === null) return 1;
  const level = (Math.log10(norm) - LEAST_DECADE) / (GREATEST_DECADE - LEAST_DECADE);
  return Math.min(Math.max(level, 0), 1);
}

function duration(seconds) {
  const [number, unit] = seconds < 1e-3 ? [seconds * 1e6, "µs"] : [seconds * 1e3, "ms"];
  return `${Number(number.toPrecision(3))} ${unit}`;
}

const mapped = (table, badgeOf) =>
  new Map(Object.entries(table ?? {}).map(([key, value]) => [key, badgeOf(value)]));

export function overlayOf(kind, { sizes, costs }) {
  if (kind === "gradient") {
    const badges = mapped(sizes, (norm) => ({
      text: norm === null ? "NaN or inf" : `‖ ‖ ${Number(norm.toPrecision(3))}`,
      colour: SIZED(strength(norm) * 2 - 1),
    }));
    return { badges, key: colourKey(SIZED, `≤ 1e${LEAST_DECADE}`, `≥ ${10 ** GREATEST_DECADE}`) };
  }
  if (!kind) return { badges: new Map(), key: null };
  if (!costs) return { badges: new Map(), key: html("span", {}, "not measured yet") };
  if (kind === "time") {
    const longest = Math.max(...Object.values(costs).map(({ seconds }) => seconds), 1e-9);
    const badges = mapped(costs, ({ seconds, whole }) => ({
      text: duration(seconds) + (whole ? "" : " + calls"),
      colour: SIZED((seconds / longest) * 2 - 1),
    }));
    return { badges, key: colourKey(SIZED, "0", duration(longest)) };
  }
  const badges = mapped(costs, ({ kernels }) => ({
    text: kernels.length > 3 ? `${kernels.length} kernels` : kernels.map((k) => `k${k}`).join(" ") || "no kernel",
    colour: kernels.length ? CLASSES[kernels.at(-1) % CLASSES.length] : [225, 227, 232],
  }));
  return { badges, key: html("span", {}, "cards with the same k are fused") };
}
