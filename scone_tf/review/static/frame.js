// All that surrounds the grid: the top bar, the side bar, the heading and the empty states.
// Every number comes from the server's one `state.counts`.

import { counted, element, find, findAll, fromTemplate, markCurrent, number, setText, tableRows } from "./dom.js";
import { idsOf } from "./grid.js";
import { saving, stacks } from "./queue.js";
import { classes, className, pending, state } from "./state.js";

const SLOW_SAVE_MILLISECONDS = 2000;

// Each view's title, its explanation, and what it says when it is empty.
// One that lists unlabelled images has no such text, since `whyEmpty` knows the cause.
const VIEWS = {
  groups: ["Groups to name", "Each group shows its most typical images. Name them all, or select the right ones first."],
  next: ["Label these next", "These teach the model most: they stand for many others that it is unsure of."],
  unchecked: ["All unchecked", "Every image that you have not labelled, least certain first."],
  audit: ["Check at random", "Label a random sample without seeing the model’s guesses. That measures its accuracy on the whole pile."],
  series: ["Bursts and series", "Images that belong together, the largest group first. A name labels all of a group’s unlabelled images.", ["No group is left to label", ""]],
  group: ["One group", "A name labels all of its unlabelled images, on every page.", ["That group is not here", "Choose another view."]],
  strangers: [
    "Looks like no class",
    "Far from your examples, the doubtful first. Some need a new class or belong to none, and others are only unusual.",
    ["Every image looks like a class", "None is far from your examples."],
  ],
  suspects: [
    "Suspect examples",
    "Your labels that other examples contradict. Correct them, or confirm them.",
    ["Nothing looks wrong", "Your examples agree with each other."],
  ],
  none: ["Marked as none", "Images that you marked as of no class.", ["No image is marked as none", "Select images, and press N."]],
  elsewhere: ["Examples elsewhere", "Images from --support that are not in this folder.", ["There are none", ""]],
  imported: ["Last import", "", ["Nothing was imported", "Start the app with --support."]],
  conflicts: [
    "Conflicts",
    "The imported label differs from the one that you gave here. C keeps yours, and T takes the other.",
    ["No conflict is left", ""],
  ],
  lost: [
    "Changed and missing",
    "Labelled files that show another picture now, or are gone. T takes the old label. A missing file’s label returns with it.",
    ["Every labelled file is in its place", ""],
  ],
  problems: ["Unreadable files", "These files are left out. All others work as usual.", ["Every file was readable", ""]],
  similar: ["Similar images", "The first image, then the others from most to least alike. Esc goes back.", ["That image is not here", "Choose another view."]],
  search: ["", "The images that suit these words best come first, even if none suits them. Esc goes back.", ["No image is read yet", ""]],
  class: ["", "The model’s guesses, least certain first, each with your nearest examples.", ["No guesses to check", "The model gives no further image to this class."]],
  examples: ["", "The images that you gave this label. The model learns from them.", ["No examples yet", "Select images in any view, and label them as this class."]],
};

export const isView = (name) => Object.hasOwn(VIEWS, name);
export const classOf = (visit) => (["class", "examples"].includes(visit.view) ? Number(visit.subject) : null);

// `trouble` is why the server cannot be reached, if it cannot.
export function showFrame(visit, trouble) {
  showSaving(trouble);
  showTop();
  for (const link of findAll("[data-view]")) {
    const { view } = link.dataset;
    const count = state.counts[view];
    setText(find(".count", link), count ? number(count) : "");
    markCurrent(link, view === visit.view);
    link.hidden = "ifAny" in link.dataset && !count && view !== visit.view;
  }
  find("#search input").disabled = !state.reads_words;
  find("#search input").placeholder = state.reads_words ? "Search by words" : "Search: --model=accurate";
  find("#step").href = `#${state.step.view}`;
  setText(find("#step span"), state.step.text);
  showClasses(visit);
  showHeading(visit);
  showAudit(visit.view === "audit");
  showSheet(visit, trouble);
  showExports();
}

export function showAlert(text) {
  setText(find("#alert"), text ?? "");
  find("#alert").hidden = !text;
}

function showSaving(trouble) {
  const isLate = pending.length && performance.now() - saving.since > SLOW_SAVE_MILLISECONDS;
  const unsaved = `Not saved yet: ${counted(pending.length, "action")}. Keep this tab open.`;
  setText(find("#saving"), pending.length ? `Saving ${pending.length}…` : "Saved");
  find("#saving").classList.toggle("busy", pending.length > 0);
  if (isLate) showAlert(`${unsaved} ${saving.trouble ?? trouble ?? "The server is slow."}`);
  else showAlert(trouble ?? state.error);
  for (const name of ["undo", "redo"]) {
    const [button, last] = [find(`[data-action=${name}]`), stacks[name].at(-1)];
    button.disabled = !last;
    button.title = last?.text ?? "";
  }
}

function yours() {
  const { labelled, accepted } = state.counts;
  return `${number(labelled)} labelled by you${accepted ? `, ${number(accepted)} accepted` : ""}`;
}

function showTop() {
  const { is_ready, read, files, counts, audit } = state;
  setText(find("#total"), is_ready ? `${counted(counts.images, "image")}, ${yours()}` : "");
  find("#progress").hidden = is_ready;
  setText(find("#progress span"), `Read ${number(read)} of ${number(files)}`);
  Object.assign(find("#progress progress"), { max: files, value: read });
  const box = find("#accuracy");
  if (audit?.accuracy) setText(box, audit.changed ? `Accuracy was ${audit.accuracy}; labels changed` : `Pile accuracy ${audit.accuracy}`);
  else if (audit) setText(box, `Pile accuracy: ${number(audit.answered)} of ${number(audit.size)} checked`);
  else setText(box, "Pile accuracy not measured yet");
  box.classList.toggle("changed", audit?.changed > 0);
  box.classList.toggle("stale", !audit?.accuracy || audit.changed > 0);
}

let shownClasses = null;

function showClasses(visit) {
  const list = find("#classes");
  const all = classes();
  const signature = JSON.stringify([all, classOf(visit)]);
  if (signature === shownClasses) return;
  shownClasses = signature;
  const order = JSON.stringify(all.map((each) => each.name));
  if (list.dataset.order !== order) {
    list.dataset.order = order;
    list.replaceChildren(...all.map(() => fromTemplate("class")));
    find("#class-names").replaceChildren(...all.map((each) => element("option", { value: each.name })));
  }
  all.forEach((each, position) => {
    const link = list.children[position];
    if (typeof each.id === "number") link.href = `#class/${each.id}`;
    link.title = each.name;
    setText(find("bdi", link), each.name);
    setText(find("kbd", link), String(each.digit ?? ""));
    setText(find(".own", link), number(each.labelled));
    setText(find(".guessed", link), number(each.guessed));
    markCurrent(link, classOf(visit) === each.id);
  });
  find("#no-classes").hidden = all.length > 0;
}

function showHeading(visit) {
  const { view } = visit;
  const [title, explanation] = VIEWS[view];
  const shown = state.classes.find((each) => each.id === classOf(visit));
  const news = { imported: state.import?.text, suspects: state.leave_out && `${explanation} ${state.leave_out}` };
  const words = view === "search" && `“${new URLSearchParams(`q=${visit.subject}`).get("q")}”`;
  setText(find("#title"), title || words || (shown?.name ?? "A class that is gone"));
  setText(find("#explanation"), news[view] ?? explanation);
  find("#undo-import").hidden = view !== "imported" || !state.import;
  setText(find("#undo-import"), state.import?.is_undone ? "Import again" : "Undo this import");
  find("#tabs").hidden = find("#class-actions").hidden = !shown;
  if (!shown) return;
  const tabs = [["class", `To check ${number(shown.guessed)}`], ["examples", `Yours ${number(shown.labelled)}`]];
  findAll("#tabs a").forEach((link, position) => {
    link.href = `#${tabs[position][0]}/${shown.id}`;
    setText(link, tabs[position][1]);
    markCurrent(link, tabs[position][0] === view);
  });
}

function showRows(table, rows) {
  const signature = JSON.stringify(rows);
  if (table.dataset.signature !== signature) find("tbody", table).replaceChildren(...tableRows(rows));
  table.dataset.signature = signature;
  table.hidden = !rows.length;
}

// Its result stays hidden during a round, since it would tell what the model tends to answer.
function showAudit(isShown) {
  const { audit, audit_offer: offer } = state;
  const isOpen = audit && audit.answered < audit.size;
  find("#audit").hidden = !isShown || Boolean(isOpen);
  if (!isShown) return;
  if (isOpen) {
    const progress = `${number(audit.answered)} of ${number(audit.size)} checked.`;
    return setText(find("#explanation"), `${progress} The model’s guesses are hidden. If you cannot tell, press U, which counts against it.`);
  }
  const stale = audit?.changed ? `Labels changed since: ${number(audit.changed)}. This result holds for them as they were.` : "";
  setText(find("#audit h2"), audit ? `The model’s labels ${audit.changed ? "were" : "are"} ${audit.accuracy} right` : "Not measured yet");
  setText(find("#audit .summary"), audit ? [stale, ...audit.remarks].join(" ") : offer.text);
  setText(find("#audit blockquote"), audit?.sentence ?? "");
  showRows(find("#audit .classes"), audit?.classes ?? []);
  showRows(find("#audit .confusions"), audit?.confusions ?? []);
  const button = find("[data-action=audit]");
  button.hidden = !offer.type;
  button.disabled = pending.length > 0;
  setText(find("span", button), offer.button ?? "");
  find("[data-action=learn]").hidden = !audit?.is_held;
}

function showSheet(visit, trouble) {
  const { view, sheet, start } = visit;
  const count = idsOf(sheet).length;
  const table = find("#files");
  showRows(table, sheet?.rows ?? []);
  setText(find("th:last-child", table), view === "lost" ? "Your label" : "Cause");
  setText(find("th", table), view === "lost" ? "Missing file" : "File");
  find("#actions").hidden = view === "problems" || (view === "audit" && !count);
  find("#pages").hidden = !sheet || sheet.length === sheet.total;
  if (sheet) setText(find("#pages > span"), `${number(start + 1)} to ${number(start + sheet.length)} of ${number(sheet.total)}`);
  find("[data-action=previousPage]").disabled = !sheet || start === 0;
  find("[data-action=nextPage]").disabled = !sheet || start + sheet.length >= sheet.total;
  const [title, text, isWaiting = false] = sheet ? whyEmpty(visit) : trouble ? ["This view cannot be loaded", ""] : ["", "", true];
  find("#empty").hidden = count > 0 || !table.hidden || !find("#audit").hidden;
  find("#empty").classList.toggle("waiting", isWaiting);
  setText(find("#empty h2"), title);
  setText(find("#empty p"), text);
}

function whyEmpty(visit) {
  const { view } = visit;
  const { counts } = state;
  if (classOf(visit) !== null && className(classOf(visit)) === undefined) return ["This class no longer exists", "Choose another in the side bar."];
  if (["strangers", "suspects", "class"].includes(view) && !state.has_guesses) {
    return ["The model has no guesses yet", `${state.reads_words ? "Add" : "Label images of"} two classes, and it starts to guess.`];
  }
  if (["strangers", "suspects"].includes(view) && !state.is_assessed) return ["Checking your examples", "", true];
  if (!state.is_ready) return ["Reading the images", "They appear here in a moment.", true];
  if (VIEWS[view][2]) return VIEWS[view][2];
  if (!counts.images) return ["No image is readable", "“Unreadable files” gives the causes."];
  if (!counts.unchecked) return ["Nothing is left here", "You have labelled every image."];
  return ["Nothing is left here", "The other images are under “All unchecked”."];
}

function showExports() {
  const { counts, is_ready, audit, box_format } = state;
  const sentences = [`Of ${counted(counts.images, "image")}: ${yours()}, and ${number(counts.guessed)} by the model.`];
  if (counts.elsewhere) sentences.push(`The table also has your ${counted(counts.elsewhere, "example")} elsewhere.`);
  if (audit?.vouched) sentences.push(`The table marks the ${counted(audit.vouched, "label")} that the audit vouches for.`);
  if (!is_ready) sentences.push("Images that have not been read yet are left out.");
  setText(find("#export .summary"), sentences.join(" "));
  find("#export-audit").hidden = !audit?.accuracy;
  find("#export-groups").hidden = !state.has_series;
  find("#export-boxes").hidden = !box_format;
  find("#export-boxes button").dataset.download = `boxes.${box_format}`;
}
