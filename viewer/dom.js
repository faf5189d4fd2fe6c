// Making elements and formatting numbers. Text from a profile only ever becomes text nodes.

/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes))
    if (value !== undefined) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @type {(tag: string, attributes?: Attributes, ...children: (Node | string)[]) => HTMLElement} */
export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: (Node | string)[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} text */
export const faint = (text) => html("span", { class: "faint" }, text);

/** @param {string} colour */
export const swatch = (colour) => html("span", { class: "swatch", style: `background:${colour}` });

const groups = new Intl.NumberFormat("en-US");
const compacts = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} number */
export const grouped = (number) => groups.format(number);

/** @param {number} number */
export const compact = (number) => (number < 1e5 ? groups : compacts).format(number);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${compact(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Neither 0% nor 100% is ever the result of rounding. @type {(part: number, total: number) => string} */
export function percent(part, total) {
  const share = total ? (100 * part) / total : 0;
  if (share === 0 || share >= 100) return `${share ? 100 : 0}%`;
  if (share < 0.01) return "<0.01%";
  return `${share < 1 ? share.toFixed(2) : Math.min(share, 99.9).toFixed(1)}%`;
}

/** @param {number} change */
export const signed = (change) => (change > 0 ? "+" : change < 0 ? "−" : "") + grouped(Math.abs(change));

/** @type {(before: number, after: number) => string} */
export function growth(before, after) {
  if (before === after) return "no change";
  if (!before || !after) return before ? "gone" : "new";
  const share = (100 * Math.abs(after - before)) / before;
  return `${after > before ? "+" : "−"}${share < 0.1 ? share.toPrecision(1) : share.toFixed(1)}%`;
}

/** @param {number} nanoseconds */
export const duration = (nanoseconds) =>
  nanoseconds < 1e9
    ? `${Number((nanoseconds / 1e6).toPrecision(3))} ms`
    : `${(nanoseconds / 1e9).toFixed(2)} s`;

/** A table cell with a bar behind its share. @type {(part: number, total: number, full?: number) => HTMLElement} */
export function shareCell(part, total, full = total) {
  const style = `--share:${((100 * part) / (full || 1)).toFixed(1)}%`;
  return html("td", { class: "share", style, title: grouped(part) }, part ? percent(part, total) : "");
}

/**
 * As much of a name as fits in `width`. Of FILE+0xADDRESS, the address says most.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {number} width
 * @returns {string}
 */
export function fitted(pen, text, width) {
  const longest = Math.floor(width / 3);
  if (text.length <= longest && pen.measureText(text).width <= width) return text;
  const address = /\+0x[0-9a-f]+$/.exec(text);
  const room = address ? width - pen.measureText(address[0]).width : 0;
  if (address) return room < 0 ? "" : fitted(pen, text.slice(0, address.index), room) + address[0];
  let [low, high] = [0, Math.min(text.length, longest)];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (pen.measureText(`${text.slice(0, middle)}…`).width <= width) low = middle;
    else high = middle - 1;
  }
  return low < 3 ? "" : `${text.slice(0, low)}…`;
}
