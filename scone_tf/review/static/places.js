// Where the person is. It is in the address and the history, so Back and a reload return to it.
//
// A visit has `view`, `subject` and `start`, the position of its first image in that view;
// `sheet`, the images as they were laid out, which stay put; `focus`, `selection` and `done`,
// the ids that were acted on; `isSpent` after acting on the last image; `scroll`; and `isLarge`.

const WRITE_MILLISECONDS = 200; // Browsers ignore a page that writes its history very often.

export let visit = null;

const visits = new Map(); // By key. These are newer than the copies in the history.
let listener, timer;
// The enlarged image has an entry of its own, above that of the grid. Closing it leaves that
// entry "spare", since going back takes time, and the next key may come first.
let entry = "grid";

export function parse(hash) {
  const [path, query] = hash.slice(1).split("?");
  const [view, subject = ""] = path.split("/");
  const asked = new URLSearchParams(query);
  const start = Math.max(parseInt(asked.get("from")) - 1 || 0, 0);
  return { view, subject, start, focus: asked.get("focus"), isLarge: asked.has("large") };
}

function address() {
  const asked = new URLSearchParams();
  if (visit.start) asked.set("from", visit.start + 1);
  if (visit.focus) asked.set("focus", visit.focus);
  if (visit.isLarge) asked.set("large", 1);
  return `#${visit.view}${visit.subject ? `/${visit.subject}` : ""}${asked.size ? `?${asked}` : ""}`;
}

function write(method = "replaceState") {
  clearTimeout(timer);
  history[method]({ visit, entry }, "", address());
}

function enter(place) {
  const blank = { subject: "", start: 0, sheet: null, focus: null, selection: [], done: [], scroll: 0, isLarge: false };
  visit = { ...blank, key: crypto.randomUUID(), ...place };
  visits.set(visit.key, visit);
}

// Call it after changing the visit.
export function remember() {
  clearTimeout(timer);
  timer = setTimeout(write, WRITE_MILLISECONDS);
}

export function go(place) {
  write();
  const method = entry === "spare" ? "replaceState" : "pushState";
  enter({ ...place, key: crypto.randomUUID(), isLarge: false, hasBack: true });
  entry = "grid";
  write(method);
  if (place.isLarge) setLarge(true);
  listener();
}

export function setLarge(isLarge) {
  if (isLarge === visit.isLarge) return;
  const isNew = isLarge && entry === "grid";
  if (isNew) write();
  visit.isLarge = isLarge;
  if (isLarge || entry === "large") entry = isLarge ? "large" : "spare";
  write(isNew ? "pushState" : "replaceState");
}

// `onArrival()` follows each move. `known(place)` gives the place, or another if it is no view.
export function start(onArrival, known) {
  listener = onArrival;

  function arrive() {
    clearTimeout(timer);
    const saved = history.state;
    const isSameVisit = saved && saved.visit.key === visit?.key;
    const wasSpare = entry === "spare";
    if (visits.has(saved?.visit.key)) visit = visits.get(saved.visit.key);
    else enter(saved?.visit ?? known(parse(location.hash)));
    entry = saved?.entry ?? "grid";
    if (saved) visit.isLarge = entry === "large";
    write();
    listener();
    if (isSameVisit && wasSpare && entry === "grid") history.back();
  }

  window.addEventListener("popstate", arrive);
  window.addEventListener("beforeunload", () => write());
  arrive();
}
