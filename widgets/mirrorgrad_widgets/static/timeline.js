// The top of explore: the loss, the map of gradient sizes, and what a small model has learnt.
import { createChart } from "./chart.js";
import { html } from "./dom.js";
import { createGradientMap, createPlot } from "./maps.js";

export function createTimeline(goTo) {
  const element = html("div", { class: "mg-charts" });
  let [drawnContent, drawnFrame] = [null, null];
  let [charts, plots] = [[], []];

  function show(content, frame, index) {
    if (content !== drawnContent) {
      charts = [createChart(content.chart, content.extent, goTo), createGradientMap(content.map, goTo)];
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
