// Ties the page together: where the user is, what each action does, and the keys for them.

import * as api from "./api.js";
import { ask, chooseClass, enlarge, offerExports, viewer } from "./dialogs.js";
import { counted, find, findAll, toast } from "./dom.js";
import { classOf, isView, showAlert, showPage, showState } from "./frame.js";
import { Grid } from "./grid.js";
import { className, shownLabel, state } from "./state.js";

const POLL_MILLISECONDS = 700;

let place = null; // The view, its subject and the page, from the address.
let shown = null; // The state at the last load.
let latestLoad = 0;
let loading = false;
let saving = false;
let touched = false; // Whether the user has begun to work in this view.

// Each tab keeps its own changes, so that it never undoes another's.
const history = JSON.parse(sessionStorage.getItem(location.pathname)) ?? { undo: [], redo: [] };

const grid = new Grid(find("#sections"), {
  select: showActions,
  enlarge: () => enlarge(grid.focused),
  nameGroup: (images, name) => attempt(() => label(images, name)),
});

// Loading views

function go(view, subject = "", page = 0) {
  location.hash = page ? `${view}/${subject}/${page + 1}` : subject ? `${view}/${subject}` : view;
}

function arrive() {
  const [view, subject = "", page] = location.hash.slice(1).split("/");
  const first = state.classes.length > 1 ? "next" : "groups";
  place = isView(view) ? { view, subject, page: Math.max(parseInt(page) - 1 || 0, 0) } : { view: first, subject: "", page: 0 };
  touched = false;
  find("#update").hidden = true;
  return load(false);
}

async function load(keepPlace, isUnasked = false) {
  const ticket = ++latestLoad;
  loading = true;
  find("#content").ariaBusy = String(!isUnasked);
  try {
    const page = await api.get("view", place);
    if (ticket !== latestLoad) return;
    shown = page.state;
    Object.assign(state, page.state);
    if (isUnasked && mustHoldStill(page)) {
      find("#update").hidden = !grid.wouldMove(page.sections);
      return;
    }
    place.page = page.page;
    if (classOf(place) !== null && className(classOf(place)) === undefined) return go("unchecked");
    showState(place);
    showPage(place, page);
    grid.show(page.sections, keepPlace);
    find("#update").hidden = true;
    if (!keepPlace) {
      find("#content").scrollTop = 0;
      find("#side [aria-current]")?.scrollIntoView({ block: "nearest" });
    }
    if (viewer.open) enlarge(grid.focused);
  } catch (error) {
    showAlert(error.message);
  } finally {
    if (ticket === latestLoad) {
      loading = false;
      find("#content").ariaBusy = "false";
    }
  }
}

// Images must not move while the user is aiming at them. Then a button offers the news instead.
function mustHoldStill(page) {
  if (!grid.images.length) return false;
  const isTyping = findAll("#sections input").some((input) => input.value || input === document.activeElement);
  if (isTyping || grid.selection.length || find("dialog[open]")) return true;
  return touched && document.hasFocus() && grid.wouldMove(page.sections);
}

function follow() {
  const isNews = state.version === null || shown?.version !== state.version;
  if (isNews && !saving && find("#update").hidden) load(true, true);
}

async function poll() {
  try {
    const ticket = latestLoad;
    const latest = await api.get("state");
    if (ticket === latestLoad && !loading) {
      Object.assign(state, latest);
      if (!place) await arrive();
      showState(place);
      follow();
    }
  } catch (error) {
    showAlert(error.message);
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

// Changing labels

function targets() {
  if (!viewer.open && grid.selection.length) return grid.selection;
  return grid.focused && (viewer.open || grid.hasFocus) ? [grid.focused] : [];
}

function showActions() {
  const images = grid.selection;
  const enable = (name, enabled) => (find(`#actions [data-action=${name}]`).disabled = !enabled);
  find("#selected").textContent = `${images.length || "None"} selected`;
  enable("confirm", images.some((image) => shownLabel(image) !== null));
  enable("label", images.length);
  enable("none", images.length);
  enable("unlabel", images.some((image) => image.label !== null));
  enable("similar", images.length === 1);
  enable("selectAll", grid.images.length);
  find("[data-action=undo]").disabled = !history.undo.length;
}

async function attempt(work) {
  try {
    await work();
  } catch (error) {
    toast(error.message, true);
  }
}

// Sends a change, and says so only once the server has it on the disk.
async function change(name, body, describe, stack = "undo") {
  if (saving) throw new Error("The last change is still being saved. Try again.");
  saving = true;
  try {
    const outcome = await api.post(name, body);
    if (outcome.change !== null) history[stack].push(outcome.change);
    if (name !== "undo") history.redo = [];
    Object.assign(state, outcome.state);
    const skipped = outcome.skipped ? ` Left ${counted(outcome.skipped, "image")} alone that another tab has changed.` : "";
    toast((outcome.change === null ? "Nothing was changed." : describe(outcome)) + skipped);
    return outcome;
  } finally {
    saving = false;
    load(true);
  }
}

async function label(images, target) {
  if (!images.length) return;
  const seen = Object.fromEntries(images.map((image) => [image.id, image.label]));
  const outcome = await change("label", { seen, target }, ({ changed, target: id }) => {
    const what = counted(changed, "image");
    if (id === null) return `Removed your label from ${what}.`;
    return id === api.NONE ? `Marked ${what} as of no class.` : `Labelled ${what} as ${className(id)}.`;
  });
  grid.markSaved(outcome.skipped ? [] : images, () => outcome.target);
  grid.selectNothing();
}

async function confirm() {
  const images = targets().filter((image) => shownLabel(image) !== null);
  if (!images.length) return;
  const labels = Object.fromEntries(images.map((image) => [image.id, shownLabel(image)]));
  const outcome = await change("confirm", { labels }, ({ changed }) => `Confirmed ${counted(changed, "image")}.`);
  grid.markSaved(outcome.skipped ? [] : images, (image) => labels[image.id]);
  grid.selectNothing();
}

async function takeBack(from, to, message) {
  const last = history[from].at(-1);
  if (last === undefined) return toast(`There is nothing to ${from}.`);
  await change("undo", { change: last }, () => message, to);
  history[from].pop();
}

function stepView(step) {
  const links = findAll("#side a:not([hidden])");
  const current = links.findIndex((link) => link.ariaCurrent);
  links.at((current + step) % links.length).click();
}

function turnPage(name, step) {
  if (!find(`[data-action=${name}]`).disabled) go(place.view, place.subject, place.page + step);
}

const ACTIONS = {
  confirm,
  none: () => label(targets(), api.NONE),
  unlabel: () => label(targets(), null),
  label() {
    const images = targets();
    const title = `Label ${counted(images.length, "image")} as`;
    if (images.length) chooseClass({ title, allowNew: true }, (target) => attempt(() => label(images, target)));
  },
  similar() {
    const [image] = targets();
    viewer.close();
    if (image) go("similar", image.id);
  },
  addClass() {
    ask({ title: "Add a class", value: "", button: "Add" }, (name) => change("add_class", { name }, () => `Added ${name}.`));
  },
  renameClass() {
    const id = classOf(place);
    ask({ title: "Rename the class", value: className(id), button: "Rename" }, (name) =>
      change("rename_class", { id, name }, () => `Renamed it to ${name}.`),
    );
  },
  mergeClass() {
    const id = classOf(place);
    const name = className(id);
    chooseClass({ title: `Merge ${name} into`, except: id }, (into) =>
      attempt(async () => {
        await change("remove_class", { id, into }, () => `Merged ${name} into ${className(into)}.`);
        go("class", into);
      }),
    );
  },
  deleteClass() {
    const id = classOf(place);
    const name = className(id);
    const text = "Its images lose their label, and no file is touched. You can undo this.";
    ask({ title: `Delete ${name}?`, text, button: "Delete" }, () => change("remove_class", { id, into: null }, () => `Deleted ${name}.`));
  },
  undo: () => takeBack("undo", "redo", "Undone."),
  redo: () => takeBack("redo", "undo", "Done again."),
  selectAll: () => grid.selectAll(),
  selectNothing: () => grid.selectNothing(),
  focusGrid: () => grid.takeFocus(),
  nameGroup: () => grid.focusGroupName(),
  previousPage: () => turnPage("previousPage", -1),
  nextPage: () => turnPage("nextPage", 1),
  previousView: () => stepView(-1),
  nextView: () => stepView(1),
  update: () => load(true),
  export: offerExports,
  help: () => find("#help").showModal(),
};

// Keys

const IMAGE_KEYS = { c: "confirm", l: "label", n: "none", u: "unlabel", s: "similar", z: "undo" };
const PAGE_KEYS = {
  ...IMAGE_KEYS,
  a: "selectAll", escape: "selectNothing", g: "nameGroup", r: "update", "?": "help",
  "[": "previousPage", "]": "nextPage", k: "previousView", j: "nextView",
};
const MOVES = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

function actionFor(event) {
  const key = event.key.toLowerCase();
  const isCommand = (event.ctrlKey || event.metaKey) && !event.altKey;
  if (event.target.matches("#sections input") && key === "escape") return ACTIONS.focusGrid;
  if (event.target.matches("input, select") || find("dialog[open]:not(#viewer)")) return null;
  if (isCommand ? !["z", "a"].includes(key) : event.altKey && !["[", "]"].includes(key)) return null;
  if (key === "z" && event.shiftKey) return ACTIONS.redo;
  if (key in MOVES) {
    if (!viewer.open && !grid.hasFocus) return ACTIONS.focusGrid;
    return () => {
      grid.move(...MOVES[key], event.shiftKey && !viewer.open);
      if (viewer.open) enlarge(grid.focused);
    };
  }
  if (/^[1-9]$/.test(key) && state.classes[key - 1]) return () => label(targets(), state.classes[key - 1].id);
  if (grid.hasFocus && key === " ") return () => grid.toggleFocused();
  if (grid.hasFocus && key === "enter") return () => enlarge(grid.focused);
  return ACTIONS[(viewer.open ? IMAGE_KEYS : PAGE_KEYS)[key]];
}

document.addEventListener("keydown", (event) => {
  const action = place && event.key && actionFor(event);
  if (!action) return;
  event.preventDefault();
  // A key that is held down would go on to label images that nobody has seen.
  if (!event.repeat || event.key.startsWith("Arrow")) attempt(action);
});
document.addEventListener("click", (event) => {
  const name = event.target.closest("[data-action]")?.dataset.action;
  if (name) attempt(ACTIONS[name]);
});
for (const type of ["pointermove", "scroll", "focusin"]) {
  find("#content").addEventListener(type, () => (touched = true));
}
viewer.addEventListener("close", () => grid.takeFocus());
window.addEventListener("hashchange", arrive);
window.addEventListener("pagehide", () => sessionStorage.setItem(location.pathname, JSON.stringify(history)));

showActions();
poll();
