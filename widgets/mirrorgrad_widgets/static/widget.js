// The entry for anywidget.
import { html } from "./dom.js";
import { mount } from "./view.js";

export default {
  render({ model, el }) {
    const unmount = mount(model, el);
    // The rule lives inside the widget, so the static picture comes back when the widget is gone.
    el.append(html("style", {}, `.${model.get("still")} { display: none; }`));
    return unmount;
  },
};
