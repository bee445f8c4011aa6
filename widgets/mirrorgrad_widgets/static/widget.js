// The entry for anywidget.
import { html } from "./dom.js";
import { mount } from "./view.js";

const METHODS = ["set", "save_changes", "send", "on", "off"];

// Reads a trait. If the slider has reached the frame that was sent ahead, that one stands in.
const current = (model) => (name) => {
  const [ahead, index] = [model.get("ahead"), model.get("index")];
  const isReady = ahead.frame?.index === index && model.get("frame").index !== index;
  return (isReady && ahead[name]) || model.get(name);
};

export default {
  render({ model, el }) {
    const methods = METHODS.map((name) => [name, (...given) => model[name](...given)]);
    const unmount = mount({ ...Object.fromEntries(methods), get: current(model), isLive: true }, el);
    // The rule lives inside the widget, so the static picture comes back when the widget is gone.
    el.append(html("style", {}, `.${model.get("still")} { display: none; }`));
    return unmount;
  },
};
