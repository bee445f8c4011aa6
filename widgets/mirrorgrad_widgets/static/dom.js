// Elements are built from text nodes, so that nothing a user has named can become markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(label, title, onClick) {
  const node = html("button", { type: "button", title, "aria-label": title }, label);
  node.addEventListener("click", onClick);
  return node;
}

export function labelled(text, control) {
  return html("label", {}, text, control);
}

// `options` are pairs of a value and its text.
export function menu(title, options, chosen, onChange) {
  const items = options.map(([value, text]) => html("option", { value }, text));
  const node = html("select", { "aria-label": title }, ...items);
  node.value = chosen;
  node.addEventListener("change", () => onChange(node.value));
  return node;
}

export function field(title, attributes, onChange) {
  const node = html("input", { "aria-label": title, spellcheck: "false", ...attributes });
  node.addEventListener("change", () => onChange(node.value));
  return node;
}

// Replaces the children, and leaves the keyboard on the control with the same label as before.
export function refill(parent, ...children) {
  const active = parent.contains(document.activeElement) && document.activeElement;
  const label = active && active.getAttribute("aria-label");
  const home = parent.closest(".mg-view");
  parent.replaceChildren(...children.filter(Boolean));
  if (!active) return;
  const controls = [...parent.querySelectorAll("[aria-label]:enabled")];
  const same = controls.find((node) => node.getAttribute("aria-label") === label);
  (same ?? home)?.focus({ preventScroll: true });
}

// Calls `draw` only when what it is given differs from the last time.
export function onChange(draw) {
  let last;
  return (...values) => {
    const key = JSON.stringify(values);
    if (key !== last) draw(...values);
    last = key;
  };
}

// The rule lives inside the widget, so the static picture comes back when the widget is gone.
export function hideStill(host, stillClass) {
  host.append(html("style", {}, `.${stillClass} { display: none; }`));
}

// Jupyter's shortcuts, such as D D to delete a cell, stop only at a mark on the focused element itself.
export function keepKeys(root) {
  root.addEventListener("focusin", ({ target }) => target.setAttribute("data-lm-suppress-shortcuts", "true"));
}

// A view is drawn before it is in the page, and until then nothing in it can be scrolled.
export function whenLaidOut(element, action) {
  if (element.clientHeight) return action();
  const observer = new ResizeObserver(() => {
    if (!element.clientHeight) return;
    observer.disconnect();
    action();
  });
  observer.observe(element);
}
