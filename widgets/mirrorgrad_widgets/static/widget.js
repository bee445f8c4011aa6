// The entry for anywidget.
import { html } from "./dom.js";
import { mount } from "./view.js";

const METHODS = ["get", "set", "save_changes", "send", "on", "off"];

export default {
  render({ model, el }) {
    const methods = METHODS.map((name) => [name, (...given) => model[name](...given)]);
    const unmount = mount({ ...Object.fromEntries(methods), isLive: true }, el);
    // The rule lives inside the widget, so the static picture comes back when the widget is gone.
    el.append(html("style", {}, `.${model.get("still")} { display: none; }`));
    return unmount;
  },
};
