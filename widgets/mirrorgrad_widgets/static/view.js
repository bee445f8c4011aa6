// Puts a view together, on a model with anywidget's interface. The saved page brings its own model.
import { createChart } from "./chart.js";
import { html } from "./dom.js";
import { createGraph } from "./graph.js";
import { createLesson } from "./lesson.js";

const WATCHED = ["change:index", "change:frame", "change:pictures", "change:error"];

export function mount(model, host) {
  const content = model.get("content");
  const lesson = content.steps && createLesson(content.steps);
  const charts = (content.charts ?? []).map((chart) => createChart(chart, content.last, goTo));
  const graph = createGraph(
    pick,
    lesson ? "Click a card to go to its step." : "Click a card to light what its adjoint uses.",
  );
  const error = html("div", { class: "mg-error", role: "alert" });
  const summary = html("div", { class: "mg-summary" });
  const root = html(
    "div",
    { class: "mg-view", tabindex: 0, "data-lm-suppress-shortcuts": "true" },
    error,
    lesson ? lesson.element : html("div", { class: "mg-charts" }, ...charts.map((c) => c.element)),
    !lesson && summary,
    graph.element,
  );

  if (lesson) root.style.setProperty("--mg-panel", `${lesson.height}px`);

  function goTo(index) {
    model.set("index", Math.min(Math.max(index, 0), content.last));
    model.save_changes();
  }

  function pick(key) {
    if (!lesson) graph.select(key ? [`a${key.slice(1)}`].filter(graph.has) : []);
    else if (lesson.stepOf.has(key)) goTo(lesson.stepOf.get(key));
  }

  function update() {
    const [index, frame] = [model.get("index"), model.get("frame")];
    error.textContent = model.get("error") ?? "";
    graph.show(model.get("pictures")[frame.picture]);
    if (lesson) {
      const { cards } = content.steps[index];
      lesson.show(index);
      graph.paint(frame, (key) => lesson.isReached(key, index));
      graph.select(cards);
      graph.scrollTo(cards[0]);
      return;
    }
    for (const chart of charts) chart.show(index);
    graph.paint(frame);
    summary.replaceChildren(frame.summary, html("span", { class: "mg-warning" }, frame.fault?.text));
    graph.scrollTo(frame.fault?.card);
    // Until the kernel answers, the numbers are another iteration's, and must not pass for these.
    root.classList.toggle("mg-stale", frame.index !== index);
  }

  root.addEventListener("keydown", (event) => {
    const index = model.get("index");
    const moves = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: content.last };
    if (!(event.key in moves) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    goTo(moves[event.key]);
  });

  host.append(root);
  update();
  for (const name of WATCHED) model.on(name, update);
  return () => WATCHED.forEach((name) => model.off(name, update));
}
