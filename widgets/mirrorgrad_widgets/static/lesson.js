// The panel for one op: the current step's equations, beside the user's source line.
import { html } from "./dom.js";

function equation({ law, name, sides, result }) {
  const parts = [name, ...sides].filter(Boolean);
  return html(
    "div",
    { class: "mg-row" },
    html(
      "code",
      {},
      parts.join(" = "),
      result && " = ",
      result && html("b", { class: "mg-result" }, result),
    ),
    html("span", { class: "mg-law" }, law),
  );
}

function preview({ name, shape, text, fault }) {
  const caption = html("figcaption", {}, html("code", {}, name), shape, html("span", { class: "mg-warning" }, fault));
  return html("figure", {}, caption, html("div", { class: "mg-cells" }, text));
}

function listing({ place, first, line, lines }) {
  const rows = lines.map((text, at) =>
    html(
      "div",
      { class: first + at === line ? "mg-line mg-here" : "mg-line" },
      html("span", {}, first + at),
      text,
    ),
  );
  return [html("div", { class: "mg-place" }, place), ...rows];
}

export function createLesson() {
  const working = html("div", { class: "mg-working", "aria-live": "polite" });
  const source = html("div", { class: "mg-source" });
  const element = html("div", { class: "mg-lesson" }, working, source);
  let steps = null;
  let stepOf = new Map();
  let turn = 0;

  function load(fresh) {
    if (fresh === steps) return;
    steps = fresh;
    stepOf = new Map(steps.flatMap((step, at) => step.cards.map((key) => [key, at])));
    turn = steps.findIndex((step) => step.side === "adjoint");
    // One height for every step, so that the picture below stays still.
    const lines = ({ rows, arrays }) =>
      arrays.length ? Math.min(rows.length, 3) + 3 : Math.min(rows.length, 6);
    element.style.height = `${50 + 26 * Math.max(3.8, ...steps.map(lines))}px`;
  }

  function show(index) {
    const step = steps[index];
    element.dataset.side = step.side;
    working.replaceChildren(
      html(
        "div",
        { class: "mg-heading" },
        html("b", {}, step.title),
        html("span", { class: step.is_fault ? "mg-warning" : "" }, step.text),
      ),
      html("div", { class: "mg-rows" }, ...step.rows.map(equation)),
      html("div", { class: "mg-arrays" }, ...step.arrays.map(preview)),
    );
    source.hidden = !step.source;
    source.replaceChildren(...(step.source ? listing(step.source) : []));
  }

  // A card with no step of its own, such as a ghost, appears when the backward pass starts.
  const isReached = (key, index) => index >= (stepOf.get(key) ?? turn);
  return { element, load, show, isReached, stepOf: (key) => stepOf.get(key) };
}
