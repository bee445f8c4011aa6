// The entry for a saved exercise.
import { mountExercise } from "./exercise.js";

let entered = { answers: {}, revealed: [] };
const store = { read: () => entered, write: (fresh) => (entered = fresh) };
const main = document.querySelector("main");
mountExercise(JSON.parse(document.getElementById("state").textContent), store, main);
main.querySelector("input").focus({ preventScroll: true });
