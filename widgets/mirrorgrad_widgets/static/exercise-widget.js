// The entry for an exercise in a notebook. The kernel only hears what was entered.
import { hideStill } from "./dom.js";
import { mountExercise } from "./exercise.js";

const ENTERED = ["answers", "revealed"];

export default {
  render({ model, el }) {
    const store = {
      read: () => Object.fromEntries(ENTERED.map((name) => [name, model.get(name)])),
      write(entered) {
        for (const name of ENTERED) model.set(name, entered[name]);
        model.save_changes();
      },
    };
    const refresh = mountExercise(model.get("_sheet"), store, el);
    hideStill(el, model.get("_still"));
    for (const name of ENTERED) model.on(`change:${name}`, refresh);
    return () => ENTERED.forEach((name) => model.off(`change:${name}`, refresh));
  },
};
