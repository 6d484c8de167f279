// What the page knows: the server's last word, overlaid with the actions that are not saved yet.
// A label is a class's number, the name of a class that is not saved yet, NONE, or null.

export const NONE = 0; // The label of an image that is of no class.

export const state = { version: -1, classes: [], counts: {} };
export const images = new Map(); // The server's description of each image, by its id.
export const pending = []; // Actions in their order. `after` has the { label, why } that each gives.

// Replies may arrive in any order, so these keep whatever is newer.
export function learnState(latest) {
  if (latest.version >= state.version) Object.assign(state, latest);
}

export function learnImages(descriptions, revision) {
  for (const [id, description] of Object.entries(descriptions)) {
    const known = images.get(id);
    const merged = known?.revision > revision ? { ...description, ...known } : { ...known, ...description, revision };
    images.set(id, merged);
  }
}

export const isDescribed = (id) => images.get(id)?.path !== undefined;
export const isPending = (id) => pending.some((action) => id in action.after);

// The person's label of an image, and why it was given.
export function own(id) {
  const { label, why } = pending.findLast((action) => id in action.after)?.after[id] ?? images.get(id);
  return { label: numbered(label), why };
}

function numbered(label) {
  return typeof label === "string" ? (state.classes.find((each) => each.name === label)?.id ?? label) : label;
}

// By name. A class that is not saved yet has the digit that the server is going to give it.
export function classes() {
  const all = [...state.classes];
  for (const { label } of pending.flatMap((action) => Object.values(action.after))) {
    if (typeof label !== "string" || all.some((each) => each.name === label)) continue;
    const digit = [1, 2, 3, 4, 5, 6, 7, 8, 9].find((free) => all.every((each) => each.digit !== free));
    all.push({ id: label, name: label, digit, labelled: 0, guessed: 0 });
  }
  return all.sort((a, b) => byName(a.name, b.name));
}

const byName = new Intl.Collator(undefined, { numeric: true }).compare;

export function className(label) {
  if (typeof label === "string") return label;
  return label === NONE ? "No class" : state.classes.find((each) => each.id === label)?.name;
}

export const tidy = (typed) => typed.normalize().trim().replace(/\s+/g, " ");

// The class of exactly this name, or else the only one that differs in case, or else a new one.
export function labelNamed(typed) {
  const name = tidy(typed);
  const alike = classes().filter((each) => tidy(each.name).toLowerCase() === name.toLowerCase());
  const found = alike.find((each) => each.name === name) ?? (alike.length === 1 ? alike[0] : null);
  return found ? found.id : name;
}
