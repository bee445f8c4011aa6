// The panel for one question of an exercise: what is given, the field, and the verdict.
import { sizeOf } from "./answers.js";
import { button, html } from "./dom.js";

// A sign and a word for each verdict, so that none rests on its colour.
export const VERDICTS = {
  blank: ["", "not answered"],
  right: ["✓", "right"],
  wrong: ["✗", "not yet"],
  follows: ["↳", "follows"],
  unreadable: ["?", "not read"],
  revealed: ["○", "revealed"],
};

// Numbers as nested lists, in the notation that an answer may be typed in.
export function written(numbers, shape, digits = 4) {
  if (!shape.length) {
    const short = Number(numbers[0].toPrecision(digits));
    return short && Math.abs(Math.log10(Math.abs(short)) - 1) > 5 ? short.toExponential() : String(short);
  }
  const step = sizeOf(shape.slice(1));
  const row = (_, at) => written(numbers.slice(at * step, (at + 1) * step), shape.slice(1), digits);
  return `[${Array.from({ length: shape[0] }, row).join(", ")}]`;
}

function inColumns(numbers, shape) {
  const cells = numbers.map((number) => written([number], [], shape.length ? 4 : 6));
  const [columns, width] = [shape.at(-1) ?? 1, Math.max(...cells.map((cell) => cell.length))];
  const gap = (at) => (at % columns ? "  " : at % sizeOf(shape.slice(-2)) ? "\n" : "\n\n");
  return cells.map((cell, at) => (at ? gap(at) : "") + cell.padStart(width)).join("");
}

function given(name, text, side) {
  const cells = html("span", { class: text.includes("  ") || text.includes("\n") ? "mg-cells mg-array" : "mg-cells" }, text);
  return html("div", { class: `mg-given mg-of-${side}` }, html("span", {}, `${name} =`), cells);
}

const lines = (texts) => texts.map((text) => html("div", { class: "mg-formula" }, text));
const section = (title, ...parts) => html("div", {}, html("div", { class: "mg-where" }, title), ...parts);

export function createQuestion({ onSubmit, onRule, onReveal }) {
  const heading = html("div", { class: "mg-asked" });
  const facts = html("div", { class: "mg-facts" });
  const name = html("span");
  const input = html("input", { type: "text", spellcheck: "false", autocomplete: "off", autocapitalize: "off" });
  const check = button("Check", "Check the answer", () => onSubmit(input.value));
  const rule = button("Show the rule", "Show the rule", onRule);
  const reveal = onReveal && button("Reveal", "Reveal the answer", onReveal);
  const verdict = html("div", { class: "mg-verdict", role: "status" });
  const help = html("div", { class: "mg-facts" });
  check.classList.add("mg-primary");
  input.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && onSubmit(input.value));
  const element = html(
    "div",
    { class: "mg-question" },
    heading,
    html("label", { class: "mg-answer" }, name, input),
    html("div", { class: "mg-actions" }, check, rule, reveal),
    verdict,
    help,
    facts,
    html("div", { class: "mg-keys" }, "Enter checks. ↑ ↓ or a click on a card moves."),
  );

  // `upstream` are the questions that this one is worked out from. `told` is the one to comment on.
  function show({ prompt, question, status, numbers }, upstream, told, showsRule) {
    const isRevealed = status === "revealed";
    heading.replaceChildren("Find ", html("b", {}, prompt.label), html("span", { class: "mg-law" }, prompt.law));
    name.textContent = `${prompt.label} =`;
    input.setAttribute("aria-label", `Answer for ${prompt.label}`);
    input.placeholder = question.shape.length ? question.form.split(",")[0] : "a number, then Enter";
    input.readOnly = isRevealed;
    if (isRevealed) input.value = written(numbers, question.shape);
    rule.textContent = rule.title = rule.ariaLabel = showsRule ? "Hide the rule" : "Show the rule";
    if (reveal) reveal.disabled = isRevealed || status === "right";

    const [sign, word] = VERDICTS[told.status];
    verdict.dataset.status = told.status;
    if (told.status === "blank") verdict.replaceChildren(`Give ${question.form}. ${question.convention}`);
    else verdict.replaceChildren(html("b", {}, `${sign} ${told.prompt.label}: ${word}. `), told.hint);

    const answer = isRevealed && given(prompt.label, inColumns(numbers, question.shape), "adjoint");
    help.replaceChildren(
      ...[
        (showsRule || isRevealed) && section("The rule", ...lines(prompt.rules)),
        isRevealed && section("The answer", ...lines(prompt.working), answer),
      ].filter(Boolean),
    );
    const adjoints = upstream.map((each) =>
      given(each.prompt.label, each.numbers ? inColumns(each.numbers, each.question.shape) : "?", "adjoint"),
    );
    const values = prompt.givens.map(({ name, text }) => given(name, text, "forward"));
    const uses = [
      section(`${prompt.name} is used in`, ...lines(prompt.uses)),
      section("Your adjoints so far", html("div", { class: "mg-givens" }, ...adjoints)),
      section("From the forward pass", html("div", { class: "mg-givens" }, ...values)),
      prompt.callees && section("It calls", html("div", { class: "mg-cells mg-callees" }, prompt.callees)),
    ];
    facts.replaceChildren(...(prompt.uses.length ? uses.filter(Boolean) : []));
  }

  return { element, input, show };
}
