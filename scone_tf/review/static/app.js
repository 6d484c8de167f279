// Ties the page together: what each action does, the keys for them, and news from the server.
//
// An action takes effect at once, on what is on the screen, and is saved in the background.

import * as api from "./api.js";
import { ask, chooseClass, offerExports, showViewer, viewer } from "./dialogs.js";
import { counted, find, findAll, setText, toast } from "./dom.js";
import { classOf, isView, showAlert, showFrame } from "./frame.js";
import { Grid, idsOf } from "./grid.js";
import * as places from "./places.js";
import { go, visit } from "./places.js";
import * as queue from "./queue.js";
import { classes, className, images, labelNamed, learnImages, learnState, NONE, own, pending, state, tidy } from "./state.js";

const POLL_MILLISECONDS = 700;
const REST_MILLISECONDS = 800; // After so long without a key or a click, a burst is over.
const HABIT_MILLISECONDS = 400; // An arrow this soon after a label means the step that it made.

const content = find("#content");
const buttons = findAll("[data-action]");
const grid = new Grid(find("#sections"), { change: render, enlarge: () => enlarge(true), nameGroup });

let fresh = null; // The view as the server last had it: { visit, sheet, version }.
let loading = null; // The visit that is being asked for.
let trouble = null;
let isTouched = false; // Whether the person has begun to work on this sheet.
let lastInput = -Infinity;
let lastAdvance = -Infinity; // When a label last moved the focus on, if no key has come since.

// Showing

const isAtRest = () => performance.now() - lastInput > REST_MILLISECONDS;

function render() {
  const isNew = grid.show(visit);
  if (visit.isLarge && fresh?.visit === visit && !grid.focus) places.setLarge(false);
  grid.paint(isAtRest());
  showFrame(visit, trouble);
  showViewer(grid, visit.isLarge);
  showActions();
  find("#update").hidden = !hasNews();
  content.ariaBusy = String(pending.length > 0 || fresh?.visit !== visit || fresh.version !== state.version);
  if (isNew) {
    content.scrollTop = visit.scroll;
    grid.takeFocus({ preventScroll: visit.scroll > 0 });
  }
  places.remember();
}

function showActions() {
  const ids = targets();
  const elsewhere = grid.selection.filter((id) => !grid.ids.includes(id)).length;
  setText(find("#selected"), `${grid.selection.length || "None"} selected${elsewhere ? `, ${elsewhere} on other pages` : ""}`);
  const enabled = {
    confirm: typedForms(ids).length || ids.some(isConfirmable),
    label: ids.length,
    none: ids.length,
    unlabel: visit.view === "audit" ? ids.length : ids.some((id) => own(id).label !== null),
    take: ids.some((id) => images.get(id).offer),
    similar: ids.length === 1,
    group: ids.length === 1 && images.get(ids[0]).group,
    selectAll: grid.ids.length,
  };
  const hidden = {
    confirm: visit.view === "audit",
    similar: visit.view === "audit",
    take: !["conflicts", "lost"].includes(visit.view),
    group: !state.has_series || ["audit", "conflicts", "lost"].includes(visit.view),
  };
  for (const button of buttons) {
    const { action } = button.dataset;
    if (!(action in enabled)) continue;
    button.toggleAttribute("disabled", !enabled[action]);
    button.toggleAttribute("hidden", hidden[action] ?? false);
  }
  for (const text of findAll("[data-action=unlabel] span")) setText(text, visit.view === "audit" ? "Cannot tell" : "Remove label");
}

// News from the server

function hasNews() {
  const order = (sheet) => JSON.stringify([idsOf(sheet), sheet.rows]);
  return fresh?.visit === visit && visit.sheet !== null && order(fresh.sheet) !== order(visit.sheet);
}

// New tiles come unasked only where no key can be on its way to the old ones.
function mayReplaceSheet() {
  if (!grid.ids.length) return isAtRest();
  if (!isAtRest() || pending.length || fresh.revision !== state.revision) return false;
  if (grid.isTyping || grid.selection.length || find("dialog[open]:not(#viewer)")) return false;
  const listed = idsOf(fresh.sheet);
  const isWorkedOff = grid.ids.every((id) => visit.done.includes(id) || (!listed.includes(id) && grid.shown(id).isOwn));
  return isWorkedOff || (!isTouched && !grid.focus);
}

function replaceSheet(sheet) {
  const focus = visit.sheet && visit.focus ? "first" : visit.focus;
  Object.assign(visit, { sheet, focus, start: sheet?.start ?? visit.start, done: [], isSpent: false, scroll: 0 });
  isTouched = false;
}

// `anew` asks for other suggestions than those that the person has passed over.
async function load(anew = false) {
  const asked = visit;
  if (loading === asked) return;
  loading = asked;
  try {
    const { view, subject, start } = asked;
    const reply = await api.post("view", { view, subject, start, anew, shown: [...idsOf(asked.sheet), ...asked.selection] });
    learnState(reply.state);
    learnImages(reply.images, reply.state.revision);
    trouble = null;
    if (asked !== visit) return;
    fresh = { visit, sheet: reply.sheet, version: reply.state.version, revision: reply.state.revision };
    if (!visit.sheet) replaceSheet(reply.sheet);
    render(); // After a reload, this brings back the tiles of before.
    if (reply.state.is_followed) content.dataset.followed = reply.state.revision;
  } catch (error) {
    trouble = error.message;
  } finally {
    if (loading === asked) loading = null;
  }
  follow(fresh?.revision < state.revision);
}

function follow(mayLoad = true) {
  if (hasNews() && mayReplaceSheet()) replaceSheet(fresh.sheet);
  render();
  const isShown = visit.sheet && grid.ids.length === idsOf(visit.sheet).length;
  const isOutdated = fresh?.visit !== visit || fresh.version !== state.version || !isShown;
  if (mayLoad && !trouble && isOutdated && (!pending.length || !grid.ids.length)) load();
}

async function poll() {
  try {
    learnState(await api.get("state"));
    trouble = null;
  } catch (error) {
    trouble = error.message;
  }
  setTimeout(poll, POLL_MILLISECONDS);
  if (visit) follow();
  else if (trouble) showAlert(trouble);
  else begin();
}

function arrive() {
  isTouched = visit.sheet !== null;
  for (const dialog of findAll("dialog[open]:not(#viewer)")) dialog.close();
  render();
  grid.takeFocus({ preventScroll: !grid.focus || grid.isFocusInView });
  find("#side [aria-current]")?.scrollIntoView({ block: "nearest" });
  load();
}

function begin() {
  const first = state.import ? (state.counts.conflicts ? "conflicts" : "imported") : state.step.view;
  places.start(arrive, (place) => (isView(place.view) ? place : { view: isView(first) ? first : "unchecked" }));
  queue.start((action, outcome) => {
    if (outcome?.error && !action.isInDialog) toast(`${action.text ? `Not done: ${action.text}. ` : ""}${outcome.error}`, true);
    else if (outcome?.skipped) toast(`Left ${counted(outcome.skipped, "image")} alone, whose label was decided elsewhere meanwhile.`, true);
    follow();
  });
  setInterval(() => follow(false), REST_MILLISECONDS / 2);
}

// Labels

function targets() {
  if (!visit.isLarge && grid.selection.length) return grid.selection;
  return grid.focus && !visit.isSpent ? [grid.focus] : [];
}

// As `targets`, but never an image that has been scrolled out of sight.
function targetsInView() {
  const ids = targets();
  if (!ids.length && visit.isSpent) toast("That was the last image here. An arrow key returns to it, and R brings more.");
  if (!ids.length || visit.isLarge || grid.selection.length || grid.isFocusInView) return ids;
  grid.takeFocus();
  toast("This is the image in focus. Press the key again to act on it.");
  return [];
}

function isConfirmable(id) {
  const { label, isOwn, why } = grid.shown(id);
  if (!isOwn) return label !== null;
  return why === "accepted" || (["suspects", "conflicts"].includes(visit.view) && !visit.done.includes(id));
}

// `labelOf(id)` is an image's new label, or undefined to pass it by. `describe` gets "3 images".
function decide(ids, labelOf, describe, { why = visit.view, rest = null } = {}) {
  if (!ids.length) return null;
  const isNews = (id) => labelOf(id) !== own(id).label || own(id).why === "accepted" || ["audit", "upheld", "conflicts"].includes(why);
  const changed = ids.filter((id) => labelOf(id) !== undefined && isNews(id));
  const byId = (value) => Object.fromEntries(changed.map((id) => [id, value(id)]));
  const place = { ...visit };
  let outcome = null;
  grid.advance(ids);
  if (changed.length || rest) {
    const text = describe(rest ? "the whole group" : counted(changed.length, "image"));
    const choices = byId((id) => [own(id).label, labelOf(id)]);
    const body = { type: "decide", why, choices, rest: rest && [rest, labelOf(null)] };
    const [before, after] = [byId(own), byId((id) => ({ label: labelOf(id), why }))];
    const { focus, selection, done, isSpent } = visit;
    outcome = act({ body, text, before, after, place, placeAfter: { ...place, focus, selection, done, isSpent } });
  }
  lastAdvance = lastInput;
  render();
  grid.takeFocus();
  return outcome;
}

function act(action) {
  queue.stacks.redo = [];
  if (!action.isInDialog) toast(`${action.text}.`);
  return queue.enqueue(action);
}

function label(ids, target, options) {
  const describe = (what) => {
    if (target === null) return visit.view === "audit" ? `Could not tell ${what}` : `Removed your label from ${what}`;
    return target === NONE ? `Marked ${what} as of no class` : `Labelled ${what} as ${className(target)}`;
  };
  return decide(ids, () => target, describe, options);
}

function typedForms(ids) {
  return [...new Set(ids.map((id) => grid.formOf(id)))].filter((form) => form && find("input", form).value.trim());
}

function confirm() {
  const ids = targetsInView();
  const forms = typedForms(ids);
  if (forms.length) return forms.forEach(nameGroup);
  if (ids.length && ids.every((id) => grid.shown(id).label === null)) return toast("There is no label to confirm.");
  const labels = new Map(ids.filter(isConfirmable).map((id) => [id, grid.shown(id).label]));
  const why = { suspects: "upheld", conflicts: "conflicts" }[visit.view] ?? "confirmed";
  decide(ids, (id) => labels.get(id), (what) => `Confirmed ${what}`, { why });
}

// The next group's field takes the focus, so that the next name cannot run as shortcuts.
async function nameGroup(form) {
  const input = find("input", form);
  const typed = input.value;
  if (!typed.trim()) return;
  const { ids, rest } = grid.chosenIn(form);
  const isWholeGroup = !grid.selection.includes(ids[0]);
  input.value = "";
  const outcome = label(ids, labelNamed(typed), { rest });
  const next = isWholeGroup && form.closest(".group").nextElementSibling;
  find("input", next || form).focus();
  next?.scrollIntoView?.({ block: "nearest" });
  if ((await outcome)?.error) input.value ||= typed;
}

// Returns to the images as they lay, with the focus and the selection of that moment.
function takeBack(from) {
  const entry = queue.takeBack(from);
  if (!entry) return toast(`There is nothing to ${from}.`);
  toast(`${from === "undo" ? "Undone" : "Done again"}: ${entry.text}.`);
  const place = from === "undo" ? entry.place : entry.placeAfter;
  if (place) {
    const isLarge = visit.isLarge && place.isLarge;
    if (place.key === visit.key) Object.assign(visit, place, { isLarge: visit.isLarge });
    else go({ ...place, isLarge });
    places.setLarge(isLarge);
    isTouched = true;
  }
  render();
  if (place) grid.takeFocus();
  if (!grid.ids.length) load();
}

// Classes. Their dialogs wait for the server, which may refuse a name.

async function changeClass(body, text) {
  const outcome = await queue.enqueue({ body, text, isInDialog: true });
  if (outcome.change === null) return outcome;
  queue.stacks.redo = [];
  toast(`${text}.`);
  return outcome;
}

async function removeClass(id, into) {
  await queue.allSaved();
  const { name, stored } = state.classes.find((each) => each.id === id);
  const body = { type: "remove_class", class: id, into, seen: state.last_change };
  const yours = `Your ${counted(stored, "label")} of this class`;
  const [title, text, button, done] = into
    ? [`Merge ${name} into ${className(into)}?`, `${yours} will become ${className(into)}.`, "Merge", `Merged ${name} into ${className(into)}`]
    : [`Delete ${name}?`, `${yours} will be removed.`, "Delete", `Deleted ${name}`];
  ask({ title, text: `${text} No file is touched, and you can undo this.`, button }, async () => {
    const outcome = await changeClass(body, done);
    if (!outcome.error) go(into ? { view: "class", subject: String(into) } : { view: "unchecked" });
    return outcome;
  });
}

// Moving about

function enlarge(isLarge) {
  if (isLarge && !grid.focus) return;
  if (isLarge) visit.isSpent = false;
  places.setLarge(isLarge);
  render();
  grid.takeFocus();
}

// Labelled images leave most views, so that the others move up.
function turnPage(step, focus = grid.focus && "first") {
  if (find(`[data-action=${step > 0 ? "nextPage" : "previousPage"}]`).disabled) return;
  const { view, subject, sheet, selection, isLarge } = visit;
  const isNamed = (section) => section.ids.every((id) => own(id).label !== null);
  const done = view === "series" ? sheet.sections.filter(isNamed) : visit.done;
  const gone = sheet.shrinks ? Math.min(done.length, sheet.length) : 0;
  const start = step > 0 ? visit.start + sheet.length - gone : Math.max(visit.start - sheet.page_size, 0);
  go({ view, subject, start, selection, isLarge, focus });
}

function stepImage(step) {
  const isAtEnd = grid.focus && !grid.ids[grid.ids.indexOf(grid.focus) + step];
  if (isAtEnd && step > 0) turnPage(1, "first");
  else if (isAtEnd && !visit.isSpent) turnPage(-1, "last");
  else grid.move(step, 0, false);
}

function stepView(step) {
  const links = findAll("#side a[href]:not([hidden], #step)");
  const current = links.findIndex((link) => link.ariaCurrent);
  links.at((Math.max(current, step > 0 ? -1 : 0) + step) % links.length).click();
}

function goFromImage(view, subjectOf) {
  const [id, ...more] = targetsInView();
  if (id && !more.length && subjectOf(id) && visit.view !== "audit") go({ view, subject: encodeURIComponent(subjectOf(id)), focus: id });
}

function search(words) {
  if (tidy(words)) go({ view: "search", subject: encodeURIComponent(tidy(words).toWellFormed()), focus: "first" });
}

const ACTIONS = {
  search() {
    find("#search input").focus();
    find("#search input").select();
  },
  confirm,
  none: () => label(targetsInView(), NONE),
  unlabel: () => label(targetsInView(), null),
  label() {
    const ids = targetsInView();
    if (ids.length) chooseClass({ title: `Label ${counted(ids.length, "image")} as`, allowNew: true }, (target) => label(ids, target));
  },
  take() {
    const isOffered = ["conflicts", "lost"].includes(visit.view);
    if (isOffered) decide(targetsInView(), (id) => images.get(id).offer?.label, (what) => `Took the other label for ${what}`);
  },
  similar: () => goFromImage("similar", (id) => id),
  group: () => goFromImage("group", (id) => images.get(id).group),
  addClass() {
    ask({ title: "Add a class", value: "", button: "Add" }, async (name) => {
      const outcome = await changeClass({ type: "add_class", name }, `Added ${name}`);
      if (!outcome.error && state.reads_words) search(name);
      return outcome;
    });
  },
  renameClass() {
    const id = classOf(visit);
    const old = className(id);
    ask({ title: "Rename the class", value: old, button: "Rename" }, (name) =>
      changeClass({ type: "rename_class", class: id, name }, `Renamed ${old} to ${name}`),
    );
  },
  mergeClass() {
    const id = classOf(visit);
    chooseClass({ title: `Merge ${className(id)} into`, except: id }, (into) => removeClass(id, into));
  },
  deleteClass: () => removeClass(classOf(visit), null),
  undoImport() {
    const { action, is_undone } = state.import;
    queue.enqueue({ body: { type: "undo", action, undone: !is_undone } });
    toast(is_undone ? "Imported again." : "Undone: the import.");
  },
  audit() {
    const { type } = state.audit_offer;
    if (visit.view !== "audit") return go({ view: "audit" });
    if (!type || pending.length) return;
    visit.focus = "first";
    queue.enqueue({ body: { type } });
  },
  learn: () => act({ body: { type: "release_answers" }, text: "Let the model learn from your answers" }),
  undo: () => takeBack("undo"),
  redo: () => takeBack("redo"),
  selectAll() {
    const others = grid.selection.filter((id) => !grid.ids.includes(id));
    grid.select(grid.ids.every((id) => grid.selection.includes(id)) ? others : [...others, ...grid.ids]);
  },
  escape() {
    if (visit.isLarge) enlarge(false);
    else if (grid.selection.length) grid.select([]);
    else if (["similar", "group", "search"].includes(visit.view) && visit.hasBack) history.back();
  },
  focusGrid: () => grid.move(0, 0, false),
  nameGroup: () => grid.formOf(grid.focus ?? grid.ids[0])?.querySelector("input").focus(),
  previousImage: () => stepImage(-1),
  nextImage: () => stepImage(1),
  previousPage: () => turnPage(-1),
  nextPage: () => turnPage(1),
  previousView: () => stepView(-1),
  nextView: () => stepView(1),
  update() {
    const anew = !hasNews() || visit.isSpent;
    replaceSheet(null);
    load(anew);
  },
  export: offerExports,
  help: () => find("#help").showModal(),
};

// Keys

const IMAGE_KEYS = { c: "confirm", l: "label", n: "none", u: "unlabel", t: "take", s: "similar", f: "group", z: "undo", r: "update", escape: "escape" };
const PAGE_KEYS = {
  ...IMAGE_KEYS,
  a: "selectAll", g: "nameGroup", b: "audit", e: "export", "?": "help", "/": "search",
  "[": "previousPage", "]": "nextPage", k: "previousView", j: "nextView",
};
const MOVES = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

function actionFor(event) {
  const key = event.key.toLowerCase();
  const isCommand = (event.ctrlKey || event.metaKey) && !event.altKey;
  const isField = event.target.matches("#sections input, #search input");
  if (isField && key === "escape") return ACTIONS.focusGrid;
  if (isField || find("dialog[open]:not(#viewer)")) return null;
  if (isCommand ? !["z", "a"].includes(key) : event.altKey && !["[", "]"].includes(key)) return null;
  if (key === "z" && event.shiftKey) return ACTIONS.redo;
  if (key in MOVES && visit.isLarge) {
    const [columns, rows] = MOVES[key];
    const isHabit = columns > 0 && !visit.isSpent && event.timeStamp - lastAdvance < HABIT_MILLISECONDS;
    return () => isHabit || stepImage(columns + rows);
  }
  if (key in MOVES) return () => grid.move(...MOVES[key], event.shiftKey);
  if (/^[1-9]$/.test(key)) {
    const target = classes().find((each) => each.digit === Number(key));
    return () => (target ? label(targetsInView(), target.id) : toast(`No class has the key ${key}.`));
  }
  if (event.target.matches(".tile") && key === " ") return () => grid.toggle(grid.focus);
  if (event.target.matches(".tile") && key === "enter") return () => enlarge(true);
  return ACTIONS[(visit.isLarge ? IMAGE_KEYS : PAGE_KEYS)[key]];
}

document.addEventListener("keydown", (event) => {
  const action = visit && event.key && actionFor(event);
  if (!action) return;
  event.preventDefault();
  // A key that is held down would go on to label images that nobody has seen.
  if (event.repeat && !event.key.startsWith("Arrow")) return;
  lastAdvance = -Infinity;
  action();
  render();
});
document.addEventListener("click", (event) => {
  if (!visit) return;
  const link = event.target.closest('a[href^="#"]');
  const name = event.target.closest("[data-action]")?.dataset.action;
  if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    if (link.hash === "#export") offerExports();
    else go(places.parse(link.hash));
  } else if (name) {
    ACTIONS[name]();
    render();
  }
});
for (const type of ["keydown", "pointerdown"]) {
  document.addEventListener(type, (event) => (lastInput = event.timeStamp), true);
}
for (const type of ["pointermove", "wheel", "focusin"]) {
  grid.root.addEventListener(type, () => (isTouched = true), { passive: true });
}
content.addEventListener("scroll", () => {
  if (grid.ids.length) visit.scroll = content.scrollTop;
});
find("#search").addEventListener("submit", (event) => {
  event.preventDefault();
  const input = find("#search input");
  input.blur(); // So that the next keys label what is found.
  if (visit) search(input.value);
});
viewer.addEventListener("cancel", () => enlarge(false));

poll();
