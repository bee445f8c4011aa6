// The entry for a saved page: its own slider and buttons, over the saved frames.
import { createAlbum } from "./album.js";
import { button, html } from "./dom.js";
import { mount } from "./view.js";

const album = createAlbum(JSON.parse(document.getElementById("state").textContent));
const { label, interval } = album.get("content");
const slider = html("input", { type: "range", value: 0, "aria-label": label });
const readout = html("output");
const play = button("Play", "Play or pause", () => album.set("playing", !album.get("playing")));
let timer = null;

function stopAt(position) {
  const stops = album.stops();
  album.set("index", stops[Math.min(Math.max(position, 0), stops.length - 1)]);
}

function showPosition() {
  const [stops, index] = [album.stops(), album.get("index")];
  Object.assign(slider, { max: stops.length - 1, value: stops.indexOf(index) });
  readout.textContent = `${label} ${index} of ${album.get("content").last}`;
}

function followPlaying() {
  const isPlaying = album.get("playing");
  const isAtEnd = () => slider.value === slider.max;
  const advance = () => (isAtEnd() ? album.set("playing", false) : stopAt(slider.valueAsNumber + 1));
  clearInterval(timer);
  if (isPlaying && isAtEnd()) stopAt(0);
  timer = isPlaying ? setInterval(advance, interval) : null;
  play.textContent = isPlaying ? "Pause" : "Play";
}

slider.addEventListener("input", () => stopAt(slider.valueAsNumber));
album.on("change:frame", showPosition);
album.on("change:playing", followPlaying);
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
mount(album, main);
showPosition();
main.querySelector(".mg-view").focus({ preventScroll: true });
