// Saves actions one by one, in their order, and keeps this tab's undo and redo.
// The page never waits for this. An action has an id, so sending it again does no harm.

import * as api from "./api.js";
import { learnImages, learnState, pending } from "./state.js";

const LONGEST_PAUSE_MILLISECONDS = 2000;
const KEPT_OVER_A_RELOAD = 50;

// Taken out of the storage, so that a duplicate of this tab starts with nothing to undo.
const kept = JSON.parse(sessionStorage.getItem(location.pathname)) ?? { pending: [], undo: [], redo: [] };
sessionStorage.removeItem(location.pathname);
pending.push(...kept.pending);

export const stacks = { undo: kept.undo, redo: kept.redo };
export const saving = { trouble: null, since: performance.now() };

const waiting = new Map(); // For an action's id, what to call with its outcome or its refusal.
let listener = () => {};
let sending = null;

// `onChange(action, outcome)` follows each attempt. A refusal is an outcome with an `error`.
export function start(onChange) {
  listener = onChange;
  if (pending.length) sending = send();
}

// `action` has the request's `body`, and a `text` if it can be undone. Resolves to the outcome.
export function enqueue(action) {
  const entry = { id: crypto.randomUUID(), before: {}, after: {}, ...action };
  if (entry.text) stacks.undo.push(entry);
  if (!pending.length) saving.since = performance.now();
  pending.push(entry);
  sending ??= send();
  return new Promise((resolve) => waiting.set(entry.id, resolve));
}

// Undoes or redoes the last action, and returns it.
export function takeBack(from) {
  const entry = stacks[from].pop();
  if (!entry) return null;
  const undone = from === "undo";
  stacks[undone ? "redo" : "undo"].push(entry);
  enqueue({ body: { type: "undo", action: entry.id, undone }, after: undone ? entry.before : entry.after });
  return entry;
}

export async function allSaved() {
  await sending;
}

function forget(id) {
  for (const name of ["undo", "redo"]) stacks[name] = stacks[name].filter((entry) => entry.id !== id);
}

async function send() {
  for (let failures = 0; pending.length; ) {
    const [action] = pending;
    let outcome;
    try {
      outcome = await api.post("action", { ...action.body, id: action.id, images: Object.keys(action.after) });
      learnState(outcome.state);
      learnImages(outcome.images, outcome.state.revision);
    } catch (error) {
      if (!(error instanceof api.Refusal)) {
        saving.trouble = error.message;
        listener(action, null);
        await new Promise((wake) => setTimeout(wake, Math.min(50 * 2 ** failures++, LONGEST_PAUSE_MILLISECONDS)));
        continue;
      }
      outcome = { error: error.message, change: null };
    }
    pending.shift();
    // Any other action keeps its place even if it failed, or a Z on its way would hit the one before.
    if (outcome.change === null && action.isInDialog) forget(action.id);
    failures = 0;
    Object.assign(saving, { trouble: null, since: performance.now() });
    waiting.get(action.id)?.(outcome);
    waiting.delete(action.id);
    listener(action, outcome);
  }
  sending = null;
}

window.addEventListener("beforeunload", (event) => pending.length && event.preventDefault());
window.addEventListener("pagehide", () => {
  const [undo, redo] = [stacks.undo, stacks.redo].map((stack) => stack.slice(-KEPT_OVER_A_RELOAD));
  sessionStorage.setItem(location.pathname, JSON.stringify({ pending, undo, redo }));
});
