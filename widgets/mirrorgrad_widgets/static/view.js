// Puts a view together, on a model with anywidget's interface. The saved page brings its own model.
import { createDebugger } from "./debugger.js";
import { html, keepKeys } from "./dom.js";
import { createPipeline } from "./pipeline.js";

const WATCHED = ["index", "content", "frame", "ahead", "picture", "inspection", "error", "replies"];

// Milliseconds before late numbers are greyed. Without the wait, every step would flicker.
const PATIENCE = 250;

// Sends one command at a time. One that is still waiting gives way to a newer one of its kind.
function createAsker(model, onBusy) {
  const waiting = new Map();
  let sent = null;

  function sendNext() {
    if (!sent && waiting.size) {
      const [[key, command]] = waiting;
      waiting.delete(key);
      sent = command;
      model.send(command.message);
    }
    onBusy(Boolean(sent) && !["refresh", "train"].includes(sent.message.do));
  }

  function onReply() {
    const answered = sent;
    sent = null;
    answered?.resolve();
    sendNext();
  }

  const ask = (name, given = {}) =>
    new Promise((resolve) => {
      const key = `${name} ${given.name}`;
      waiting.get(key)?.resolve();
      waiting.set(key, { message: { do: name, with: given }, resolve });
      sendNext();
    });
  return { ask, onReply };
}

export function mount(model, host) {
  const error = html("div", { class: "mg-error", role: "alert" });
  const root = html("div", {
    class: "mg-view",
    tabindex: 0,
    role: "group",
    "aria-label": "Mirrorgrad view",
  });
  keepKeys(root);
  const { ask, onReply } = createAsker(model, (isBusy) => root.setAttribute("aria-busy", isBusy));

  function setTrait(name, value) {
    model.set(name, value);
    model.save_changes();
  }
  const goTo = (index) => setTrait("index", Math.min(Math.max(index, 0), model.get("content").last));
  const create = model.get("content").kind === "passes" ? createPipeline : createDebugger;
  const body = create(model, { ask, goTo });
  root.append(error, ...body.parts.filter(Boolean));

  let greying = null;
  function update() {
    error.textContent = model.get("error") ?? "";
    body.update();
    // Until the kernel answers, the numbers are another iteration's, and must not pass for these.
    const { index } = model.get("frame");
    const isBehind = index !== undefined && index !== model.get("index");
    root.toggleAttribute("data-behind", isBehind);
    if (isBehind) {
      greying ??= setTimeout(() => root.classList.add("mg-stale"), PATIENCE);
      return;
    }
    clearTimeout(greying);
    greying = null;
    root.classList.remove("mg-stale");
  }

  // One message changes several traits. They are drawn together, once.
  let isDue = false;
  function schedule() {
    if (isDue) return;
    isDue = true;
    queueMicrotask(() => {
      isDue = false;
      update();
    });
  }

  const keys = {
    ArrowLeft: () => goTo(model.get("index") - 1),
    ArrowRight: () => goTo(model.get("index") + 1),
    Home: () => goTo(0),
    End: () => goTo(Infinity),
    " ": () => setTrait("playing", !model.get("playing")),
    ...body.keys,
  };
  root.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input, select");
    const isPressing = event.target.matches("button") && ["Enter", " "].includes(event.key);
    if (event.altKey || event.ctrlKey || event.metaKey || event.key === "Tab") return;
    if (isTyping || isPressing || Object.hasOwn(keys, event.key)) event.stopPropagation();
    if (isTyping && event.key === "Escape") root.focus({ preventScroll: true });
    if (isTyping || isPressing || !Object.hasOwn(keys, event.key)) return;
    event.preventDefault();
    keys[event.key]();
  });
  for (const name of ["pointerenter", "focus"]) root.addEventListener(name, () => body.onArrive?.());

  host.append(root);
  const listeners = [...WATCHED.map((name) => [name, schedule]), ["replies", onReply]];
  for (const [name, listener] of listeners) model.on(`change:${name}`, listener);
  update();
  return () => listeners.forEach(([name, listener]) => model.off(`change:${name}`, listener));
}
