// The list of what diagnose found. The chosen finding shows its message and fix.
import { button, html, onChange, refill } from "./dom.js";

export function createFindings(onPick, onDiagnose) {
  const element = html("div", { class: "mg-findings" });
  // It goes in the bar over the graph: a row of its own would take height from the picture.
  const offer = button("Diagnose", "Diagnose", () => onDiagnose());

  function row({ title, severity, line, message, fix }, at, isChosen) {
    const heading = button(title, title, () => onPick(at));
    heading.setAttribute("aria-expanded", isChosen);
    return html(
      "div",
      { class: `mg-finding mg-is-${severity}` },
      heading,
      html("span", { class: "mg-where" }, line),
      isChosen && html("div", {}, message),
      isChosen && fix && html("div", {}, html("b", {}, "Fix: "), fix),
    );
  }

  const show = onChange(({ items, status, is_due: isDue }, chosen) => {
    offer.hidden = !(isDue && onDiagnose);
    refill(
      element,
      ...items.map((item, at) => row(item, at, at === chosen)),
      status && html("span", { class: "mg-where" }, status),
    );
  });
  return { element, offer, show };
}
