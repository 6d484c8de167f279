// All that surrounds the grid: the top bar, the side bar, the heading and the empty states.

import { counted, element, find, findAll, fromTemplate, markCurrent, number } from "./dom.js";
import { className, sortedClasses, state } from "./state.js";

const ACCURACY_CAVEAT =
  "Typical examples from groups flatter it, and hard ones lower it. It knows no class that you have not added.";
const ALL_DONE = ["Nothing is left here", "You have labelled every image."];
const NEEDS_MODEL = ["The model has no guesses yet", "Label images of two classes, and it starts to guess."];

// Each view's title, its explanation, and what it says when it is empty.
const VIEWS = {
  groups: ["Groups to name", "Each group shows its most typical images. Name them all, or select the right ones first.", ALL_DONE],
  next: ["Label these next", "These teach the model most: they stand for many others that it is unsure of.", ALL_DONE],
  unchecked: ["All unchecked", "Every image that you have not labelled, least certain first.", ALL_DONE],
  strangers: [
    "Looks like no class",
    "Far from all your classes, farthest first. They may need a new class, or belong to none.",
    ["Every image looks like a class", "None is far from your examples."],
  ],
  suspects: [
    "Suspect examples",
    "Your labels that the other examples contradict, and near copies. Correct them, or confirm them.",
    ["Nothing looks wrong", "Your examples agree with each other."],
  ],
  none: ["Marked as none", "Images that you marked as of no class.", ["No image is marked as none", "Select images, and press N."]],
  problems: ["Unreadable files", "These files are left out. All others work as usual.", ["Every file was readable", ""]],
  similar: ["Similar images", "The first image, then the others from most to least alike.", ["That image is not here", "Choose another view."]],
  class: ["", "The model’s guesses, least certain first, each with your nearest examples.", ["No guesses to check", "The model gives no further image to this class."]],
  examples: ["", "The images that you gave this label. The model learns from them.", ["No examples yet", "Select images in any view, and label them as this class."]],
};

export const isView = (name) => Object.hasOwn(VIEWS, name);
export const classOf = (place) => (["class", "examples"].includes(place.view) ? Number(place.subject) : null);

export function showAlert(text) {
  find("#alert").textContent = text ?? "";
  find("#alert").hidden = !text;
}

export function showState(place) {
  showAlert(state.error);
  showProgress();
  showAccuracy();
  for (const link of findAll("[data-view]")) {
    const count = state.counts[link.dataset.view];
    find(".count", link).textContent = count ? number(count) : "";
    markCurrent(link, link.dataset.view === place.view);
  }
  find("[data-view=problems]").hidden = !state.counts.problems && place.view !== "problems";
  showClasses(place);
  showHeading(place);
}

function showProgress() {
  const { phase, read, files, counts } = state;
  const bar = find("#progress progress");
  find("#total").textContent = phase === "ready" ? `${counted(counts.images, "image")}, ${number(counts.labelled)} labelled by you` : "";
  find("#progress").hidden = phase === "ready";
  find("#progress span").textContent = phase === "embedding" ? `Read ${number(read)} of ${number(files)}` : "Loading the model";
  if (phase === "embedding") Object.assign(bar, { max: files, value: read });
}

function showAccuracy() {
  const { accuracy, has_guesses } = state;
  const box = find("#accuracy");
  box.hidden = !has_guesses;
  box.classList.toggle("stale", !state.is_assessed);
  if (accuracy?.percent != null) {
    box.textContent = `Accuracy ${accuracy.percent.toFixed(0)}% on your ${counted(accuracy.tested, "example")}`;
  } else {
    box.textContent = state.is_assessed ? "Accuracy needs two examples of a class" : "Estimating the accuracy…";
  }
  box.title = accuracy ? `${accuracy.details}\n${ACCURACY_CAVEAT}` : "";
}

function showClasses(place) {
  const list = find("#classes");
  const classes = sortedClasses();
  const order = JSON.stringify(classes.map((each) => [each.id, each.name]));
  if (list.dataset.order !== order) {
    list.dataset.order = order;
    list.replaceChildren(...classes.map(() => fromTemplate("class")));
    find("#class-names").replaceChildren(...classes.map((each) => element("option", { value: each.name })));
  }
  classes.forEach((each, position) => {
    const link = list.children[position];
    const key = state.classes.indexOf(each) + 1; // By age, so that a new class changes no key.
    link.href = `#class/${each.id}`;
    link.title = find("bdi", link).textContent = each.name;
    find("kbd", link).textContent = key <= 9 ? key : "";
    find(".own", link).textContent = number(each.labelled);
    find(".guessed", link).textContent = number(each.guessed);
    markCurrent(link, classOf(place) === each.id);
  });
  find("#no-classes").hidden = classes.length > 0;
}

function showHeading(place) {
  const [title, explanation] = VIEWS[place.view];
  const shown = state.classes.find((each) => each.id === classOf(place));
  find("#title").textContent = title || className(classOf(place));
  find("#explanation").textContent = explanation;
  find("#tabs").hidden = find("#class-actions").hidden = !shown;
  if (!shown) return;
  const tabs = [["class", `To check ${number(shown.guessed)}`], ["examples", `Yours ${number(shown.labelled)}`]];
  findAll("#tabs a").forEach((link, position) => {
    const [view, textContent] = tabs[position];
    markCurrent(Object.assign(link, { href: `#${view}/${shown.id}`, textContent }), view === place.view);
  });
}

export function showPage(place, page) {
  const rows = page.problems.map((cells) => {
    const row = element("tr");
    row.append(...cells.map((textContent) => element("td", { textContent })));
    return row;
  });
  find("#problems tbody").replaceChildren(...rows);
  find("#problems").hidden = !rows.length;
  find("#actions").hidden = place.view === "problems";
  find("#pages").hidden = page.pages < 2;
  find("#pages span").textContent = `Page ${number(page.page + 1)} of ${number(page.pages)}`;
  find("[data-action=previousPage]").disabled = page.page === 0;
  find("[data-action=nextPage]").disabled = page.page + 1 >= page.pages;
  const [title, text, isWaiting = false] = whyEmpty(place.view);
  find("#empty").hidden = page.sections.length + rows.length > 0;
  find("#empty").classList.toggle("waiting", isWaiting);
  find("#empty h2").textContent = title;
  find("#empty p").textContent = text;
}

function whyEmpty(view) {
  if (state.phase === "starting") return ["Loading the model", "The first run also downloads it.", true];
  if (!state.counts.images && state.phase === "embedding") return ["Reading the first images", "They appear here in a moment.", true];
  if (["strangers", "suspects", "class"].includes(view) && !state.has_guesses) return NEEDS_MODEL;
  if (["strangers", "suspects"].includes(view) && !state.is_assessed) return ["Checking your examples", "", true];
  return VIEWS[view][2];
}
