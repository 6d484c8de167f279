// The tiles of a visit, with its selection and focus. Only `show` moves or replaces a tile.

import { imageAddress } from "./api.js";
import { counted, element, find, findAll, fromTemplate, number, percent, setText } from "./dom.js";
import { className, images, isDescribed, isPending, own } from "./state.js";

const DOUBTFUL_BELOW = 0.7;
const WITHOUT_GUESSES = ["groups", "series", "audit"];

export const idsOf = (sheet) => sheet?.sections.flatMap((section) => section.ids) ?? [];

export class Grid {
  ids = [];
  #visit = null;
  #sheet = null;
  #tiles = new Map();
  #guesses = new Map(); // Each image's description when its guess was put on the screen.
  #painted = new WeakMap(); // What each tile was last painted from.
  #range = null; // While Shift is held: where the range began, and the selection before it.

  // `listeners` has `change()`, `enlarge()` and `nameGroup(form)`.
  constructor(root, listeners) {
    this.root = root;
    this.listeners = listeners;
    root.addEventListener("click", (event) => this.#click(event));
    root.addEventListener("dblclick", (event) => event.target.closest(".tile") && listeners.enlarge());
    root.addEventListener("input", () => listeners.change());
    root.addEventListener("submit", (event) => {
      event.preventDefault();
      listeners.nameGroup(event.target);
    });
    // Tab and a right-click move the focus too. A left click is on its way to `#click`.
    root.addEventListener("focusin", ({ target }) => {
      if (!target.matches(".tile") || target.dataset.id === this.focus) return;
      this.#range ??= { anchor: this.focus, base: this.selection };
      this.#focusOn(target.dataset.id);
    });
  }

  get focus() {
    return this.#tiles.has(this.#visit?.focus) ? this.#visit.focus : null;
  }

  get selection() {
    return this.ids.length ? this.#visit.selection : [];
  }

  get isFocusInView() {
    const { top, bottom } = this.#tiles.get(this.focus).getBoundingClientRect();
    const frame = this.root.parentElement.getBoundingClientRect();
    return bottom > frame.top + 24 && top < frame.bottom - 24;
  }

  get isTyping() {
    return findAll("input", this.root).some((input) => input.value || input === document.activeElement);
  }

  // Lays out the visit's sheet, unless it is there already. Says whether it did.
  show(visit) {
    const sheet = [...idsOf(visit.sheet), ...visit.selection].every(isDescribed) ? visit.sheet : null;
    if (visit === this.#visit && sheet === this.#sheet) return false;
    const typed = new Map(findAll("form", this.root).map((form) => [form.dataset.key, find("input", form).value]));
    this.#visit = visit;
    this.#sheet = sheet;
    this.#range = null;
    this.ids = idsOf(sheet);
    this.#tiles = new Map(this.ids.map((id) => [id, this.#tile(id)]));
    this.#guesses = new Map([...this.#guesses].filter(([id]) => visit.selection.includes(id)));
    this.root.replaceChildren(...(sheet?.sections ?? []).map((section) => this.#section(section, typed)));
    if (sheet && visit.focus === "first") visit.focus = this.ids[0];
    if (sheet && visit.focus === "last") visit.focus = this.ids.at(-1);
    return true;
  }

  // What an image shows: { label, isOwn, why, score, ... }. This is what a key acts on.
  shown(id) {
    const { label, why } = own(id);
    const view = this.#visit.view;
    const isOwn = view === "audit" ? why === "audit" : label !== null;
    if (isOwn) return { label, why, isOwn };
    const described = this.#guesses.get(id) ?? images.get(id);
    const isKnown = !WITHOUT_GUESSES.includes(view) && className(described.guess) !== undefined;
    return isKnown ? { ...described, label: described.guess, isOwn } : { label: null, isOwn };
  }

  // Brings the tiles up to date in place. A guess changes only `atRest`, and never under the hand.
  paint(atRest) {
    const selected = new Set(this.selection);
    for (const [id, tile] of this.#tiles) {
      const [held, latest] = [this.#guesses.get(id), images.get(id)];
      const isHarmless = className(held?.guess) === undefined || held.guess === latest.guess;
      const isFree = atRest && id !== this.focus && !selected.has(id) && own(id).label === null;
      if (isHarmless || isFree) this.#guesses.set(id, latest);
      if (!isHarmless && isFree) find(".caption", tile).animate({ opacity: [0.1, 1] }, 700);
      // A key changes two tiles, and has one frame for all its work.
      const shown = this.shown(id);
      const facts = [latest, this.#guesses.get(id), shown.isOwn, shown.label, shown.why, className(shown.label), isPending(id)];
      facts.push(selected.has(id), id === this.focus, this.focus === null, this.#visit.isSpent);
      if (this.#painted.get(tile)?.every((fact, position) => fact === facts[position])) continue;
      this.#painted.set(tile, facts);
      tile.ariaSelected = String(selected.has(id));
      tile.tabIndex = id === (this.focus ?? this.ids[0]) ? 0 : -1;
      tile.classList.toggle("focus", id === this.focus && !this.#visit.isSpent);
      this.#caption(tile, id);
    }
    for (const form of findAll("form", this.root)) {
      const { ids, rest } = this.chosenIn(form);
      const which = selected.has(ids[0]) ? `the ${ids.length} selected` : rest ? "the whole group" : `these ${ids.length}`;
      setText(find("button", form), `Label ${which}`);
    }
  }

  // What a group's form labels: its selected images, or else all, with the `rest` of a real group.
  chosenIn(form) {
    const { ids, group } = this.#sheet.sections.find((section) => section.group?.key === form.dataset.key);
    const chosen = ids.filter((id) => this.selection.includes(id));
    if (chosen.length) return { ids: chosen, rest: null };
    const unlabelled = ids.filter((id) => own(id).label === null);
    return { ids: group.is_real && unlabelled.length ? unlabelled : ids, rest: group.is_real ? group.key : null };
  }

  formOf(id) {
    return this.#tiles.get(id)?.closest(".group")?.querySelector("form");
  }

  // After acting on `ids`: the focus goes to the next image, and never wraps around.
  advance(ids) {
    const visit = this.#visit;
    const from = this.ids.indexOf(ids.includes(this.focus) ? this.focus : ids.findLast((id) => this.#tiles.has(id)));
    const next = this.ids.slice(from + 1).find((id) => !ids.includes(id));
    visit.done = [...new Set([...visit.done, ...ids])];
    visit.selection = visit.selection.filter((id) => !ids.includes(id));
    visit.focus = next ?? this.ids[from];
    visit.isSpent = !next;
    this.#range = null;
  }

  takeFocus(options) {
    if (!this.#visit.isLarge) this.#tiles.get(this.focus)?.focus(options);
  }

  select(ids) {
    this.#visit.selection = ids;
    this.#range = null;
    this.listeners.change();
  }

  toggle(id) {
    const { selection } = this;
    if (id) this.select(selection.includes(id) ? selection.filter((each) => each !== id) : [...selection, id]);
  }

  // Moves the focus by `columns` along the tiles, or by `rows` to the nearest tile there.
  move(columns, rows, extend) {
    if (!this.ids.length) return;
    const from = this.focus;
    let to = this.ids[0];
    if (from) to = rows ? this.#inNextRow(rows) : (this.ids[this.ids.indexOf(from) + columns] ?? from);
    if (this.#visit.isSpent && from) to = from;
    if (extend) this.#extend(from, to);
    else this.#range = null;
    this.#focusOn(to);
    this.takeFocus();
  }

  #focusOn(id) {
    Object.assign(this.#visit, { focus: id, isSpent: false });
    this.listeners.change();
  }

  #extend(from, to) {
    this.#range ??= { anchor: from, base: this.selection };
    const ends = [this.#range.anchor ?? to, to].map((id) => this.ids.indexOf(id));
    const between = this.ids.slice(Math.min(...ends), Math.max(...ends) + 1);
    this.#visit.selection = [...new Set([...this.#range.base, ...between])];
  }

  #inNextRow(direction) {
    const boxes = this.ids.map((id) => [id, this.#tiles.get(id).getBoundingClientRect()]);
    const here = this.#tiles.get(this.focus).getBoundingClientRect();
    const cost = ([, box]) => 100 * Math.abs(box.top - here.top) + Math.abs(box.left - here.left);
    const beyond = boxes.filter(([, box]) => direction * (box.top - here.top) > 1);
    return beyond.sort((a, b) => cost(a) - cost(b))[0]?.[0] ?? this.focus;
  }

  #click(event) {
    const id = event.target.closest(".tile")?.dataset.id;
    if (!id) return;
    const isZoom = event.target.closest(".zoom");
    if (event.shiftKey) this.#extend(id, id);
    else if (!isZoom) this.toggle(id);
    this.#focusOn(id);
    if (isZoom) this.listeners.enlarge();
  }

  #section({ ids, group }, typed) {
    const grid = fromTemplate("grid");
    grid.append(...ids.map((id) => this.#tiles.get(id)));
    if (!group) return grid;
    const section = fromTemplate("group");
    const title = find("h2 a", section);
    title.textContent = group.is_real ? `${group.name}: ${counted(group.size, "image")}` : counted(group.size, "similar image");
    if (group.is_real) title.href = `#group/${group.key}`;
    find("span", section).textContent = group.labelled ? `${number(group.labelled)} labelled, most as ${className(group.label)}` : "";
    find("form", section).dataset.key = group.key;
    find("input", section).value = typed.get(group.key) ?? "";
    section.classList.toggle("compact", this.#visit.view !== "group");
    section.append(grid);
    return section;
  }

  #tile(id) {
    const tile = fromTemplate("tile");
    tile.dataset.id = id;
    tile.title = images.get(id).path;
    showPicture(find(".picture", tile), id, "small");
    return tile;
  }

  #caption(tile, id) {
    const [image, shown] = [images.get(id), this.shown(id)];
    const name = this.nameOf(shown);
    const who = find(".who", tile);
    setText(find(".label", tile), name ?? (this.#visit.view === "audit" ? "Not checked" : image.path.split(/[/\\]/).at(-1)));
    find(".label", tile).classList.toggle("soft", name === undefined);
    setText(find(".note", tile), this.notesOn(id).join(" "));
    if (shown.isOwn) setText(who, shown.why === "accepted" ? "accepted" : isPending(id) ? "… you" : "✓ you");
    else setText(who, shown.score == null ? "" : percent(shown.score));
    who.classList.toggle("person", shown.isOwn);
    who.classList.toggle("doubtful", shown.score < DOUBTFUL_BELOW);
    tile.classList.toggle("own", shown.isOwn);
    tile.ariaLabel = `${image.path}. ${name ?? "No label"}. ${this.verdict(id)}`;
    this.#showNearest(find(".near", tile), this.nearest(id), shown.label);
  }

  #showNearest(box, examples, label) {
    const signature = JSON.stringify(examples.map((each) => [each.id, each.label === label]));
    if (box.dataset.signature === signature) return;
    box.dataset.signature = signature;
    const pictures = examples.map((example) => {
      const small = element("img", { alt: "", loading: "lazy", src: imageAddress(example.id) });
      small.title = `Your example of ${className(example.label)}`;
      small.classList.toggle("other", example.label !== label);
      return small;
    });
    box.replaceChildren(find("small", box), ...pictures);
  }

  nameOf(shown) {
    return shown.isOwn && shown.label === null ? "Cannot tell" : className(shown.label);
  }

  nearest(id) {
    return WITHOUT_GUESSES.includes(this.#visit.view) ? [] : images.get(id).nearest;
  }

  notesOn(id) {
    const { notes, remark } = images.get(id);
    return remark && this.#visit.view !== "audit" && !isPending(id) ? [remark, ...notes] : notes;
  }

  verdict(id) {
    const { label, isOwn, why, score, second, second_score } = this.shown(id);
    if (isOwn) return why === "accepted" ? "A guess that you accepted unseen." : "Labelled by you.";
    if (label === null) return WITHOUT_GUESSES.includes(this.#visit.view) ? "The model’s guess is hidden here." : "The model has no guess.";
    if (score === null) return "The model finds it unlike every class.";
    const rival = className(second) === undefined ? "" : ` Next is ${className(second)}, at ${percent(second_score)}.`;
    return `The model’s guess, at ${percent(score)}.${rival}`;
  }
}

// A new element, since an old one would show its old picture until the new one has come.
export function showPicture(box, id, size) {
  const picture = element("img", { alt: "", loading: size === "small" ? "lazy" : "eager", draggable: false });
  picture.onerror = () => picture.isConnected && box.classList.add("missing");
  picture.src = imageAddress(id, size);
  box.classList.remove("missing");
  box.replaceChildren(picture);
}
