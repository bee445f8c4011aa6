// The top of explore: the loss, the map of gradient sizes, and what a small model has learnt.
import { createChart, placed } from "./chart.js";
import { button, html } from "./dom.js";
import { createGradientMap, createPlot } from "./maps.js";

export function createTimeline(goTo, showFinding) {
  const element = html("div", { class: "mg-charts" });
  let [drawnContent, drawnFrame] = [null, null];
  let [charts, plots] = [[], []];

  function pin({ title, severity, step }, at, last) {
    if (step === null) return null;
    const node = button("!", `Go to ${title}`, () => showFinding(at));
    node.className = `mg-pin mg-is-${severity}`;
    node.addEventListener("pointerdown", (event) => event.stopPropagation());
    return placed(node, { left: (100 * step) / Math.max(last, 1) });
  }

  function show(content, frame, index) {
    if (content !== drawnContent) {
      const { items } = content.findings;
      const isTold = items.some(({ kind, step }) => kind === "nonfinite" && step === content.chart.fault);
      const chart = isTold ? { ...content.chart, fault: null } : content.chart;
      charts = [createChart(chart, content.extent, goTo), createGradientMap(content.map, goTo)];
      const pins = items.map((item, at) => pin(item, at, content.extent)).filter(Boolean);
      charts[0].element.querySelector(".mg-area").append(...pins.reverse());
      plots = content.plots.map(createPlot);
      element.classList.toggle("mg-tall", plots.length > 0);
      element.replaceChildren(...[...charts, ...plots].map((figure) => figure.element));
    }
    if (content !== drawnContent || frame !== drawnFrame) {
      frame.plots.forEach((moving, at) => plots[at]?.show(moving));
    }
    [drawnContent, drawnFrame] = [content, frame];
    for (const chart of charts) chart.show(index);
  }
  return { element, show };
}
