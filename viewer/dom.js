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

/** One entry alone says nothing. @type {(list: HTMLElement, entries: string[][]) => void} */
export function drawLegend(list, entries) {
  const items = entries.map(([colour, words]) => html("li", {}, colour ? swatch(colour) : "", words));
  list.replaceChildren(...(items.length > 1 ? items : []));
}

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
  if (!before) return "from 0";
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

/** Clears a canvas and gives it a size, in CSS pixels. @type {(canvas: HTMLCanvasElement, width: number, height: number) => CanvasRenderingContext2D} */
export function freshPen(canvas, width, height) {
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${getComputedStyle(document.body).fontFamily}`;
  return pen;
}

/** Runs the action that a key has, if any. @type {(event: KeyboardEvent, actions: Record<string, () => unknown>) => void} */
export function actOnKey(event, actions) {
  if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  actions[event.key]();
}
