// The dialogs: choosing a class, asking for a name, the enlarged image, and exporting.

import * as api from "./api.js";
import { counted, element, find, findAll, fromTemplate, number } from "./dom.js";
import { showPicture } from "./grid.js";
import { allSaved } from "./queue.js";
import { classes, className, images, labelNamed, tidy } from "./state.js";

for (const button of findAll("[data-close]")) {
  button.addEventListener("click", () => button.closest("dialog").close());
}

// Calls `choose` with a class's number or, if `allowNew`, with a new name.
export function chooseClass({ title, allowNew, except }, choose) {
  const dialog = find("#choose");
  const input = find("input", dialog);
  let choices = [];
  let active = 0;

  function pick(position) {
    if (!choices[position]) return;
    dialog.close();
    choose(choices[position].value);
  }

  function paint() {
    const items = choices.map((choice, position) => {
      const item = element("li", { id: `choice-${position}`, className: "one-line", role: "option" });
      item.textContent = choice.text;
      item.ariaSelected = String(position === active);
      item.onclick = () => pick(position);
      return item;
    });
    find("#choices").replaceChildren(...items);
    input.setAttribute("aria-activedescendant", `choice-${active}`);
    items[active]?.scrollIntoView({ block: "nearest" });
  }

  // Enter takes what was typed, and never a longer name that merely contains it.
  function filter() {
    const typed = tidy(input.value);
    const meant = labelNamed(typed);
    const place = (each) => each.name.toLowerCase().indexOf(typed.toLowerCase());
    const matches = classes().filter((each) => each.id !== except && place(each) >= 0);
    matches.sort((a, b) => (b.id === meant) - (a.id === meant) || (place(a) > 0) - (place(b) > 0));
    choices = matches.map((each) => ({ text: each.name, value: each.id }));
    if (allowNew && typed && !matches.some((each) => each.name === typed)) {
      choices.splice(matches[0]?.id === meant ? 1 : 0, 0, { text: `New class “${typed}”`, value: typed });
    }
    active = typed ? 0 : -1;
    paint();
  }

  find("h2", dialog).textContent = title;
  input.value = "";
  input.placeholder = allowNew ? "Type a class, old or new" : "Type a class";
  input.oninput = filter;
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1, Tab: input.value && !event.shiftKey ? 1 : 0 }[event.key];
    if (!step || !choices.length) return;
    event.preventDefault();
    active = Math.max(Math.min(active + step, choices.length - 1), 0);
    paint();
  };
  find("form", dialog).onsubmit = (event) => {
    event.preventDefault();
    pick(active);
  };
  dialog.showModal();
  filter();
}

// Has a text field if `value` is given. Stays open if `act` gives an outcome with an error.
export function ask({ title, text = "", value, button }, act) {
  const dialog = find("#ask");
  const input = find("input", dialog);
  find("h2", dialog).textContent = title;
  find(".soft", dialog).textContent = text;
  find(".primary", dialog).textContent = button;
  find(".error", dialog).textContent = "";
  input.hidden = value === undefined;
  input.value = value ?? "";
  find("form", dialog).onsubmit = async (event) => {
    event.preventDefault();
    const button = find(".primary", dialog);
    if (button.disabled) return;
    button.disabled = true;
    const { error } = await act(tidy(input.value));
    button.disabled = false;
    if (error) find(".error", dialog).textContent = error;
    else dialog.close();
  };
  dialog.showModal();
  input.select();
}

export const viewer = find("#viewer");

// Shows the image in focus if `isLarge`. An image that is still being fetched leaves it empty.
export function showViewer(grid, isLarge) {
  const id = isLarge ? grid.focus : null;
  if (isLarge && !viewer.open) {
    viewer.showModal();
    viewer.focus();
  } else if (!isLarge && viewer.open) {
    viewer.close();
  }
  viewer.classList.toggle("blank", !id);
  if (!id) return delete viewer.dataset.id;
  const image = images.get(id);
  if (viewer.dataset.id !== id) {
    viewer.dataset.id = id;
    const box = find(".picture", viewer);
    showPicture(box, id, "large");
    const small = element("img", { alt: "", className: image.is_box ? "cutout" : "preview", src: api.imageAddress(id) });
    box[image.is_box ? "append" : "prepend"](small);
    const next = grid.ids[grid.ids.indexOf(id) + 1];
    if (next) new Image().src = api.imageAddress(next, "large");
  }
  find("h2", viewer).textContent = grid.nameOf(grid.shown(id)) ?? "No label";
  find(".verdict", viewer).textContent = grid.verdict(id);
  find(".note", viewer).textContent = grid.notesOn(id).join(" ");
  find(".path", viewer).textContent = image.path + (image.copies > 1 ? ` (${image.copies} equal files)` : "");
  const examples = grid.nearest(id).map((example) => {
    const figure = fromTemplate("example");
    find("img", figure).src = api.imageAddress(example.id);
    find("bdi", figure).textContent = className(example.label);
    find("small", figure).textContent = `Similarity ${example.similarity.toFixed(2)}`;
    return figure;
  });
  find("h3", viewer).hidden = !examples.length;
  find(".examples", viewer).replaceChildren(...examples);
}

const exporting = find("#export");

async function runExport(work) {
  const buttons = findAll("section button", exporting);
  const pressed = document.activeElement;
  for (const button of buttons) button.disabled = true;
  find(".result", exporting).textContent = "Working…";
  find(".error", exporting).textContent = "";
  try {
    await allSaved();
    find(".result", exporting).textContent = await work();
  } catch (error) {
    find(".result", exporting).textContent = "";
    find(".error", exporting).textContent = error.message;
  }
  for (const button of buttons) button.disabled = false;
  pressed.focus();
}

for (const button of findAll("[data-download]", exporting)) {
  button.addEventListener("click", () => {
    const name = button.dataset.download;
    runExport(() => api.download(name).then(() => `Sent ${name} to your downloads.`));
  });
}

find("form", exporting).addEventListener("submit", (event) => {
  event.preventDefault();
  runExport(async () => {
    const { sorted, vanished, folder } = await api.post("sort", Object.fromEntries(new FormData(event.target)), { isLong: true });
    return `Sorted ${counted(sorted, "image")} into ${folder}.` + (vanished ? ` Missing files: ${number(vanished)}.` : "");
  });
});

export function offerExports() {
  find(".result", exporting).textContent = find(".error", exporting).textContent = "";
  exporting.showModal();
}
