// The dialogs: choosing a class, asking for a name, the enlarged image, and exporting.

import * as api from "./api.js";
import { counted, element, find, findAll, fromTemplate, number } from "./dom.js";
import { showPicture, verdict } from "./grid.js";
import { className, shownLabel, sortedClasses, state } from "./state.js";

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

  function filter() {
    const typed = input.value.trim();
    const place = (each) => each.name.toLowerCase().indexOf(typed.toLowerCase());
    const isExact = (each) => each.name.toLowerCase() === typed.toLowerCase();
    const matches = sortedClasses().filter((each) => each.id !== except && place(each) >= 0);
    matches.sort((a, b) => isExact(b) - isExact(a) || (place(a) > 0) - (place(b) > 0));
    choices = matches.map((each) => ({ text: each.name, value: each.id }));
    if (allowNew && typed && !matches.some(isExact)) choices.push({ text: `New class “${typed}”`, value: typed });
    active = 0;
    paint();
  }

  find("h2", dialog).textContent = title;
  input.value = "";
  input.placeholder = allowNew ? "Type a class, old or new" : "Type a class";
  input.oninput = filter;
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !choices.length) return;
    event.preventDefault();
    active = (active + step + choices.length) % choices.length;
    paint();
  };
  find("form", dialog).onsubmit = (event) => {
    event.preventDefault();
    pick(active);
  };
  dialog.showModal();
  filter();
}

// Has a text field if `value` is given. Stays open with the reason if `act` fails.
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
    try {
      await act(input.value);
      dialog.close();
    } catch (error) {
      find(".error", dialog).textContent = error.message;
    }
  };
  dialog.showModal();
  input.select();
}

export const viewer = find("#viewer");

export function enlarge(image) {
  if (!image) return viewer.close();
  showPicture(find(".picture", viewer), image, "large");
  find("h2", viewer).textContent = className(shownLabel(image)) ?? "No label";
  find(".verdict", viewer).textContent = verdict(image);
  find(".path", viewer).textContent = image.path + (image.copies > 1 ? ` (${image.copies} equal files)` : "");
  find("h3", viewer).hidden = !image.nearest.length;
  const examples = image.nearest.map((example) => {
    const figure = fromTemplate("example");
    find("img", figure).src = api.imageAddress(example.id);
    find("bdi", figure).textContent = className(example.label);
    find("small", figure).textContent = `Similarity ${example.similarity.toFixed(2)}`;
    return figure;
  });
  find(".examples", viewer).replaceChildren(...examples);
  if (!viewer.open) {
    viewer.showModal();
    viewer.focus();
  }
}

const exporting = find("#export");

async function runExport(work) {
  const buttons = findAll("section button", exporting);
  const pressed = document.activeElement;
  for (const button of buttons) button.disabled = true;
  find(".result", exporting).textContent = "Working…";
  find(".error", exporting).textContent = "";
  try {
    find(".result", exporting).textContent = await work();
  } catch (error) {
    find(".result", exporting).textContent = "";
    find(".error", exporting).textContent = error.message;
  }
  for (const button of buttons) button.disabled = false;
  pressed.focus();
}

for (const button of findAll("[data-download]", exporting)) {
  const name = button.dataset.download;
  button.addEventListener("click", () => runExport(() => api.download(name).then(() => `Sent ${name} to your downloads.`)));
}

find("form", exporting).addEventListener("submit", (event) => {
  event.preventDefault();
  runExport(async () => {
    const { sorted, vanished, folder } = await api.post("sort", Object.fromEntries(new FormData(event.target)));
    return `Sorted ${counted(sorted, "image")} into ${folder}.` + (vanished ? ` Missing files: ${number(vanished)}.` : "");
  });
});

export function offerExports() {
  const unread = state.phase === "ready" ? "" : " Images that have not been read yet are left out.";
  const guessed = state.has_guesses ? state.counts.unchecked : 0;
  find(".summary", exporting).textContent =
    `You labelled ${counted(state.counts.labelled, "image")}, and the model ${number(guessed)}.${unread}`;
  find(".result", exporting).textContent = find(".error", exporting).textContent = "";
  exporting.showModal();
}
