// The picture. It is laid out once, in Python; each step only changes classes and numbers.
import { button, html } from "./dom.js";

const SMALLEST_FIT = 0.66;
const LARGEST_FIT = 1.15;
const ZOOM_STEP = 1.2;

const twinOf = (key) => (key[0] === "f" ? "a" : "f") + key.slice(1);

export function createGraph(onPick, hint) {
  const scroller = html("div", { class: "mg-scroller" });
  let source = null;
  let zoom = 1;
  // At first a wide picture scrolls, to stay readable. "Fit" shrinks it as far as it takes.
  let smallest = SMALLEST_FIT;
  let cards = new Map();
  let arrows = [];
  let slots = [];

  function setZoom(value) {
    zoom = Math.min(Math.max(value, 0.25), 4);
    const picture = scroller.firstElementChild;
    const width = picture.viewBox.baseVal.width * zoom;
    picture.style.width = `clamp(${width * smallest}px, ${zoom * 100}%, ${width * LARGEST_FIT}px)`;
  }

  function show(markup) {
    if (markup === source) return;
    source = markup;
    const parsed = new DOMParser().parseFromString(markup, "image/svg+xml");
    scroller.replaceChildren(parsed.documentElement);
    const all = (selector) => [...scroller.querySelectorAll(selector)];
    cards = new Map(all("[data-card]").map((card) => [card.dataset.card, card]));
    arrows = all("[data-from]");
    slots = all("[data-slot]").map((node) => [node, node.closest("[data-card]").dataset.card]);
    setZoom(zoom);
  }

  // `isReached` says of a card whether its numbers have been computed yet.
  function paint(frame, isReached = () => true) {
    for (const [node, key] of slots) {
      const text = isReached(key) ? frame.texts[node.dataset.slot] : "?";
      if (node.textContent !== text) node.textContent = text;
    }
    const faulty = new Set(frame.faulty);
    for (const [key, card] of cards) {
      card.classList.toggle("mg-pending", !isReached(key));
      card.classList.toggle("mg-faulty", isReached(key) && faulty.has(key));
    }
    for (const arrow of arrows) {
      const { from, to } = arrow.dataset;
      arrow.classList.toggle("mg-pending", !isReached(from[0] === "f" ? to : from));
    }
  }

  // Lights these cards, their twins, and the forward values that their formulas use.
  function select(keys) {
    const current = new Set(keys);
    const adjoints = keys.filter((key) => key[0] === "a");
    const twins = new Set(adjoints.map(twinOf));
    const saved = new Set(adjoints.flatMap((key) => cards.get(key).dataset.saved.split(" ")));
    for (const [key, card] of cards) {
      card.classList.toggle("mg-current", current.has(key));
      card.classList.toggle("mg-twin", twins.has(key));
      card.classList.toggle("mg-used", saved.has(key));
    }
    for (const arrow of arrows) {
      const { from, to } = arrow.dataset;
      arrow.classList.toggle("mg-current", current.has(from[0] === "f" ? to : from));
    }
  }

  // Scrolls the picture alone: scrollIntoView would move the notebook too.
  function scrollTo(key) {
    if (!cards.has(key)) return;
    const card = cards.get(key).getBoundingClientRect();
    const port = scroller.getBoundingClientRect();
    const shift = (start, end, low, high, margin) =>
      start < low + margin || end > high - margin ? (start + end - low - high) / 2 : 0;
    scroller.scrollTop += shift(card.top, card.bottom, port.top, port.bottom, 40);
    scroller.scrollLeft += shift(card.left, card.right, port.left, port.right, 0);
  }

  scroller.addEventListener("click", (event) => {
    onPick(event.target.closest("[data-card]")?.dataset.card);
  });
  const tools = html(
    "div",
    { class: "mg-tools" },
    html("span", {}, `${hint} Then ← and → move the slider.`),
    button("−", "Zoom out", () => setZoom(zoom / ZOOM_STEP)),
    button("+", "Zoom in", () => setZoom(zoom * ZOOM_STEP)),
    button("Fit", "Fit the width", () => {
      smallest = 0;
      setZoom(1);
    }),
  );
  const element = html("div", { class: "mg-graph" }, scroller, tools);
  return { element, show, paint, select, scrollTo, has: (key) => cards.has(key) };
}
