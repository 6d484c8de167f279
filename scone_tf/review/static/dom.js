// Small helpers. Users' text only ever goes into `textContent` and attributes, never into markup.

export const find = (selector, root = document) => root.querySelector(selector);
export const findAll = (selector, root = document) => [...root.querySelectorAll(selector)];
export const fromTemplate = (id) => find(`template#${id}`).content.firstElementChild.cloneNode(true);

export const number = new Intl.NumberFormat("en").format;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.floor(100 * share)}%`;

export function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

// Most calls change nothing, and should then cost no layout.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function tableRows(rows) {
  return rows.map((cells) => {
    const row = element("tr");
    row.append(...cells.map((textContent) => element("td", { textContent })));
    return row;
  });
}

export function markCurrent(link, isCurrent) {
  if (isCurrent !== Boolean(link.ariaCurrent)) link.ariaCurrent = isCurrent ? "page" : null;
}

let toastTimer;

export function toast(text, failed = false) {
  const box = find("#toast");
  box.textContent = text;
  box.classList.toggle("failed", failed);
  box.togglePopover(false); // Showing it anew puts it above any open dialog.
  box.togglePopover(true);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.togglePopover(false), failed ? 8000 : 3000);
}
