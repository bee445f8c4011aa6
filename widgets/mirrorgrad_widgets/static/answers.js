// Reads a typed answer as numbers, as debug/exercises/answers.py does. Text is never run.

const MAX_LENGTH = 4000;
const MAX_DEPTH = 8;
const MAX_QUOTED = 24;

// `problem` is a key of the paper's wording, and `blanks` fill it in.
export class Unreadable extends Error {
  constructor(problem, blanks = {}) {
    super(problem);
    Object.assign(this, { problem, blanks });
  }
}

export const sizeOf = (shape) => shape.reduce((size, length) => size * length, 1);

export function describeShape(shape) {
  if (shape.length === 1) return `a vector of ${shape[0]}`;
  return shape.length ? `an array of ${shape.join("×")}` : "one number";
}

function numberOf(word, paper) {
  const match = word.match(paper.number);
  if (!match && !/^[+-]?(nan|inf|infinity|∞)$/.test(word.toLowerCase())) {
    const letters = [...word];
    const text = letters.slice(0, MAX_QUOTED).join("") + (letters.length > MAX_QUOTED ? "…" : "");
    throw new Unreadable("not_number", { text });
  }
  const number = match ? Number(match[1]) / Number(match[2] ?? 1) : NaN;
  if (!Number.isFinite(number)) throw new Unreadable("not_finite");
  return number;
}

// "1 2; 3 4". This notation cannot tell a vector from a row or a column.
function inRows(text, shape) {
  const rows = text.split(/[;\n]/).map((row) => row.match(/[^ ,]+/g)).filter(Boolean);
  if (rows.length === 1 && rows[0].length === 1) return rows[0][0];
  if (rows.length === 1) return shape.length === 2 ? rows : rows[0];
  return shape.length === 1 && rows.every((row) => row.length === 1) ? rows.flat() : rows;
}

function bracketed(text, paper) {
  const stack = [[]];
  for (const token of text.match(/[[\]()]|[^[\]() \n,;]+/g)) {
    if (token === "[" || token === "(") {
      stack.push([]);
    } else if (token !== "]" && token !== ")") {
      numberOf(token, paper);
      stack.at(-1).push(token);
    } else if (stack.length > 1) {
      const closed = stack.pop();
      stack.at(-1).push(closed);
    } else {
      throw new Unreadable("ragged");
    }
  }
  if (stack.length > 1) throw new Unreadable("ragged");
  return stack[0].length === 1 ? stack[0][0] : stack[0];
}

// Nested arrays of words.
function parsed(typed, shape, paper) {
  if ([...typed].length > MAX_LENGTH) throw new Unreadable("too_long");
  let text = paper.tidying.reduce((sofar, [from, to]) => sofar.replace(new RegExp(from, "g"), to), typed);
  text = text.match(/^\(([^(),]*|\[[^()]*\])\)$/)?.[1] ?? text;
  if (!shape.length && /^[+-]?[0-9]+,[0-9]+$/.test(text)) {
    const [decimal, whole] = [text.replace(",", "."), text.replace(",", "")];
    if (/^[+-]?[1-9][0-9]{0,2},[0-9]{3}$/.test(text)) throw new Unreadable("comma", { decimal, whole });
    return decimal;
  }
  if (/^\[[^[\]]*;[^[\]]*\]$/.test(text)) text = text.slice(1, -1);
  return /^[[(]/.test(text) ? bracketed(text, paper) : inRows(text, shape);
}

function ofNested(item, depth, paper) {
  if (!Array.isArray(item)) return { shape: [], numbers: [numberOf(item, paper)] };
  if (depth >= MAX_DEPTH) throw new Unreadable("too_long");
  const rows = [];
  for (const each of item) {
    rows.push(ofNested(each, depth + 1, paper));
    if (String(rows.at(-1).shape) !== String(rows[0].shape)) throw new Unreadable("ragged");
  }
  return { shape: [rows.length, ...(rows[0]?.shape ?? [])], numbers: rows.flatMap((row) => row.numbers) };
}

// `shape` is the one expected. It settles only what the notation leaves open.
export function readAnswer(typed, shape, paper) {
  const answer = ofNested(parsed(typed, shape, paper), 0, paper);
  if (!answer.numbers.length) throw new Unreadable("empty");
  return !answer.shape.length && sizeOf(shape) === 1 ? { ...answer, shape } : answer;
}
