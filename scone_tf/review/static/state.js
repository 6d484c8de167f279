// The server's latest summary, which every part of the page reads.

import { NONE } from "./api.js";

export const state = { classes: [], counts: {}, phase: "starting" };

export function className(id) {
  return id === NONE ? "No class" : state.classes.find((each) => each.id === id)?.name;
}

// The person's label if there is one, else the model's, else null.
export function shownLabel(image) {
  const id = image.label ?? image.guess;
  return className(id) === undefined ? null : id;
}

export function sortedClasses() {
  return state.classes.toSorted((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
}
