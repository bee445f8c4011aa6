// The entry for anywidget.
import { hideStill } from "./dom.js";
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
    hideStill(el, model.get("still"));
    return unmount;
  },
};
