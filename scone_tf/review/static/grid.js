// The tiles of the current page, with their selection and focus.

import { imageAddress } from "./api.js";
import { counted, element, find, findAll, fromTemplate, number, percent } from "./dom.js";
import { className, shownLabel } from "./state.js";

const DOUBTFUL_BELOW = 0.7;

export class Grid {
  images = [];
  #tiles = [];
  #selected = new Set();
  #focus = 0;
  #anchor = 0;
  #followsPosition = false;

  // `listeners` has `select()`, `enlarge()` and `nameGroup(images, name)`.
  constructor(root, listeners) {
    this.root = root;
    this.listeners = listeners;
    root.addEventListener("click", (event) => this.#click(event));
    root.addEventListener("dblclick", (event) => event.target.closest(".tile") && listeners.enlarge());
  }

  get focused() {
    return this.images[this.#focus];
  }

  get selection() {
    return this.images.filter((image) => this.#selected.has(image.id));
  }

  get hasFocus() {
    return this.#tiles.includes(document.activeElement);
  }

  wouldMove(sections) {
    const ids = (images) => images.map((image) => image.id).join();
    return ids(sections.flatMap((section) => section.images)) !== ids(this.images);
  }

  // With `keepPlace`, the selection and the focus stay with their images, where those remain.
  show(sections, keepPlace) {
    const hadFocus = this.root.contains(document.activeElement);
    const focusedId = this.focused?.id;
    this.images = sections.flatMap((section) => section.images);
    const old = new Map(this.#tiles.map((tile) => [tile.dataset.id, tile]));
    this.#tiles = this.images.map((image) => this.#fill(old.get(image.id) ?? fromTemplate("tile"), image));
    const tiles = [...this.#tiles];
    this.root.replaceChildren(
      ...sections.map((section) => this.#section(section, tiles.splice(0, section.images.length))),
    );
    const ids = this.images.map((image) => image.id);
    this.#selected = new Set(keepPlace ? ids.filter((id) => this.#selected.has(id)) : []);
    const place = ids.includes(focusedId) && !this.#followsPosition ? ids.indexOf(focusedId) : this.#focus;
    this.#followsPosition = false;
    this.#anchor = this.#focus = keepPlace ? Math.max(0, Math.min(place, ids.length - 1)) : 0;
    this.#paint();
    if (hadFocus) this.#tiles[this.#focus]?.focus({ preventScroll: true });
  }

  // Shows saved labels at once. The focus goes to where the next image will be after the refit.
  markSaved(images, labelOf) {
    for (const image of images) {
      const position = this.images.findIndex((each) => each.id === image.id);
      if (position < 0) continue;
      this.images[position].label = labelOf(image);
      this.#caption(this.#tiles[position], this.images[position]);
      this.#selected.delete(image.id);
      this.#focus = Math.min(this.#focus, position);
    }
    this.#followsPosition = true;
    this.#paint();
  }

  takeFocus() {
    this.#tiles[this.#focus]?.focus();
  }

  focusGroupName() {
    this.#tiles[this.#focus]?.closest(".group")?.querySelector("input").focus();
  }

  selectAll() {
    const all = this.#selected.size < this.images.length;
    this.#selected = new Set(all ? this.images.map((image) => image.id) : []);
    this.#paint();
  }

  selectNothing() {
    this.#selected.clear();
    this.#paint();
  }

  toggleFocused() {
    if (!this.focused) return;
    if (!this.#selected.delete(this.focused.id)) this.#selected.add(this.focused.id);
    this.#anchor = this.#focus;
    this.#paint();
  }

  // Moves the focus by `columns` along the tiles, or by `rows` to the nearest tile there.
  move(columns, rows, extend) {
    if (!this.images.length) return;
    const from = this.#focus;
    this.#focus = rows ? this.#inNextRow(rows) : Math.max(0, Math.min(from + columns, this.images.length - 1));
    if (extend) {
      for (const image of this.#between(this.#anchor, from)) this.#selected.delete(image.id);
      for (const image of this.#between(this.#anchor, this.#focus)) this.#selected.add(image.id);
    } else {
      this.#anchor = this.#focus;
    }
    this.#paint();
    this.takeFocus();
  }

  #inNextRow(direction) {
    const boxes = this.#tiles.map((tile) => tile.getBoundingClientRect());
    const here = boxes[this.#focus];
    const cost = (box) => 100 * Math.abs(box.top - here.top) + Math.abs(box.left - here.left);
    const beyond = boxes.filter((box) => direction * (box.top - here.top) > 1);
    return boxes.indexOf(beyond.sort((a, b) => cost(a) - cost(b))[0] ?? here);
  }

  #between(a, b) {
    return this.images.slice(Math.min(a, b), Math.max(a, b) + 1);
  }

  #click(event) {
    const position = this.#tiles.indexOf(event.target.closest(".tile"));
    if (position < 0) return;
    this.#focus = position;
    if (event.target.closest(".zoom")) {
      this.#paint();
      this.listeners.enlarge();
    } else if (event.shiftKey) {
      for (const image of this.#between(this.#anchor, position)) this.#selected.add(image.id);
      this.#paint();
    } else {
      this.toggleFocused();
    }
  }

  #paint() {
    this.#tiles.forEach((tile, position) => {
      tile.ariaSelected = String(this.#selected.has(this.images[position].id));
      tile.tabIndex = position === this.#focus ? 0 : -1;
    });
    for (const group of findAll(".group", this.root)) {
      const chosen = findAll("[aria-selected=true]", group).length;
      const all = findAll(".tile", group).length;
      find("button", group).textContent = chosen ? `Label the ${chosen} selected` : `Label these ${all}`;
    }
    this.listeners.select();
  }

  #section(section, tiles) {
    const grid = fromTemplate("grid");
    grid.append(...tiles);
    if (!section.group) return grid;
    const group = fromTemplate("group");
    const { size, labelled, label } = section.group;
    find("h2", group).textContent = counted(size, "similar image");
    find("span", group).textContent = labelled ? `${number(labelled)} labelled, most as ${className(label)}` : "";
    find("form", group).addEventListener("submit", (event) => {
      event.preventDefault();
      const chosen = section.images.filter((image) => this.#selected.has(image.id));
      this.listeners.nameGroup(chosen.length ? chosen : section.images, find("input", group).value);
    });
    group.append(grid);
    return group;
  }

  // A tile that stays keeps its pictures, so that a refit makes nothing flicker.
  #fill(tile, image) {
    tile.dataset.id = image.id;
    tile.title = image.path;
    showPicture(find(".picture", tile), image, "small");
    const old = new Map(findAll(".near img", tile).map((small) => [small.getAttribute("src"), small]));
    const examples = image.nearest.map((example) => {
      const src = imageAddress(example.id);
      const small = old.get(src) ?? element("img", { alt: "", loading: "lazy", src });
      small.title = `Your example of ${className(example.label)}`;
      small.classList.toggle("other", example.label !== shownLabel(image));
      small.onerror = () => small.remove();
      return small;
    });
    find(".near", tile).replaceChildren(find(".near small", tile), ...examples);
    this.#caption(tile, image);
    return tile;
  }

  #caption(tile, image) {
    const name = className(shownLabel(image));
    const isOwn = image.label !== null;
    const who = find(".who", tile);
    find(".label", tile).textContent = name ?? image.path.split("/").at(-1);
    find(".label", tile).classList.toggle("soft", name === undefined);
    find(".note", tile).textContent = image.note;
    who.textContent = isOwn ? "✓ you" : name === undefined || image.score === null ? "" : percent(image.score);
    who.classList.toggle("person", isOwn);
    who.classList.toggle("doubtful", !isOwn && image.score < DOUBTFUL_BELOW);
    tile.ariaLabel = `${image.path}. ${name ?? "No label"}. ${verdict(image)}`;
  }
}

export function showPicture(box, image, size) {
  const picture = find("img", box);
  const address = imageAddress(image.id, size);
  if (!image.missing && picture.getAttribute("src") === address && picture.naturalWidth) return;
  box.classList.toggle("missing", image.missing);
  picture.onerror = () => box.classList.add("missing");
  if (image.missing) picture.removeAttribute("src");
  else picture.src = address;
}

export function verdict(image) {
  if (image.label !== null) return `Labelled by you. ${image.note}`;
  if (shownLabel(image) === null) return "The model needs examples of two classes before it guesses.";
  if (image.score === null) return "The model finds it far from every class.";
  const next = className(image.second);
  const rival = next === undefined ? "" : ` Next is ${next}, at ${percent(image.second_score)}.`;
  return `The model’s guess, at ${percent(image.score)}.${rival}`;
}
