// The entry for a saved page: its own controls, and a model that holds every frame.
import { button, html } from "./dom.js";
import { mount } from "./view.js";

const saved = JSON.parse(document.getElementById("state").textContent);
const { last, label, interval, steps } = saved.content;
// The indices that the slider can stop at.
const stops = steps ? steps.map((_, at) => at) : saved.frames.map((frame) => frame.index);
const state = { ...saved, index: stops[0], frame: saved.frames[0] };
const listeners = new Set();

const slider = html("input", { type: "range", max: stops.length - 1, value: 0, "aria-label": label });
const readout = html("output");
const play = button("Play", "Play or pause", () => setPlaying(!timer));
let timer = null;

function stopAt(wanted) {
  const at = Math.min(Math.max(wanted, 0), stops.length - 1);
  slider.value = at;
  state.index = stops[at];
  state.frame = saved.frames[steps ? 0 : at];
  readout.textContent = `${label} ${state.index} of ${last}`;
  for (const listener of listeners) listener();
}

function setPlaying(playing) {
  clearInterval(timer);
  const isAtEnd = () => slider.valueAsNumber === stops.length - 1;
  if (playing && isAtEnd()) stopAt(0);
  const advance = () => (isAtEnd() ? setPlaying(false) : stopAt(slider.valueAsNumber + 1));
  timer = playing ? setInterval(advance, interval) : null;
  play.textContent = playing ? "Pause" : "Play";
}

const model = {
  get: (name) => state[name],
  // Only the index is ever set. It moves to the nearest stop in the direction that was asked for.
  set: (_, index) =>
    stopAt(
      index > state.index
        ? stops.findIndex((stop) => stop >= index)
        : stops.findLastIndex((stop) => stop <= index),
    ),
  save_changes: () => undefined,
  on: (_, listener) => listeners.add(listener),
  off: (_, listener) => listeners.delete(listener),
};

slider.addEventListener("input", () => stopAt(slider.valueAsNumber));
const main = document.querySelector("main");
main.append(
  html(
    "div",
    { class: "mg-controls" },
    play,
    button("Back", "Back", () => stopAt(slider.valueAsNumber - 1)),
    button("Next", "Next", () => stopAt(slider.valueAsNumber + 1)),
    slider,
    readout,
  ),
);
mount(model, main);
stopAt(0);
main.querySelector(".mg-view").focus({ preventScroll: true });
