// Fitting names into boxes, so that the part which tells them apart is what stays.
import { freshPen } from "./dom.js";

/** @typedef {CanvasRenderingContext2D} Pen */

const NARROWEST_LETTER = 3;

/** For text that is not drawn on a canvas. */
export const ruler = freshPen(document.createElement("canvas"), 0, 0);

/** @type {(pen: Pen, text: string, width: number) => boolean} */
const fits = (pen, text, width) =>
  text.length * NARROWEST_LETTER <= width && pen.measureText(text).width <= width;

/** As much of the start of a text as fits. @type {(pen: Pen, text: string, width: number) => string} */
export function cutToFit(pen, text, width) {
  if (fits(pen, text, width)) return text;
  let [low, high] = [0, Math.min(text.length, Math.floor(width / NARROWEST_LETTER))];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (pen.measureText(`${text.slice(0, middle)}…`).width <= width) low = middle;
    else high = middle - 1;
  }
  return low < 3 ? "" : `${text.slice(0, low)}…`;
}

/** Where each part of a::b<c::d>::e(f::g) starts, after the first. @param {string} name */
function qualifierEnds(name) {
  const ends = [];
  let depth = 0;
  for (const { 0: sign, index } of name.matchAll(/operator\W+|->|::|[<({>)}]/g)) {
    if (sign === "::" && !depth) ends.push(index + sign.length);
    else if (sign.length === 1) depth += "<({".includes(sign) ? 1 : -1;
  }
  return ends;
}

/** Of FILE+0xADDRESS the address says most, and of a C++ or Rust name its last parts. A brief
 * name may end in {...} around a piece of the whole one.
 * @type {(pen: Pen, name: string, width: number) => string} */
export function fitted(pen, name, width) {
  if (fits(pen, name, width)) return name;
  const address = /\+0x[0-9a-f]+$/.exec(name);
  const room = address ? width - pen.measureText(address[0]).width : 0;
  if (address) return room < 0 ? "" : cutToFit(pen, name.slice(0, address.index), room) + address[0];
  const endings = qualifierEnds(name.replace(/ \{.*\.{3}\}$/, "")).map((start) => `…${name.slice(start)}`);
  return endings.find((ending) => fits(pen, ending, width)) ?? cutToFit(pen, endings.at(-1) ?? name, width);
}

/** The word of a name at which it first differs from another, and where that is. @type {(name: string, other: string) => [number, string]} */
function firstDifference(name, other) {
  let at = 0;
  while (at < name.length && name[at] === other[at]) at++;
  const start = at - (/\w*$/.exec(name.slice(Math.max(0, at - 8), at))?.[0].length ?? 0);
  return [start, /^\W*\w{0,12}/.exec(name.slice(start, start + 16))?.[0] ?? ""];
}

/**
 * A label for each of the names. Those that would read the same end in the words by which they differ.
 * @type {(pen: Pen, names: {brief: string, whole: string}[], width: number) => string[]}
 */
export function distinctLabels(pen, names, width) {
  const labels = names.map(({ brief }) => fitted(pen, brief, width));
  return names.map(({ brief, whole }, i) => {
    const alike = names.filter((other, j) => labels[j] === labels[i] && other.whole !== whole);
    if (!alike.length) return labels[i];
    const differences = [...new Map(alike.map((other) => firstDifference(whole, other.whole)))].sort(
      (a, b) => a[0] - b[0],
    );
    const ending = cutToFit(pen, ` ‹${differences.map(([, word]) => word).join(" ")}›`, width);
    return fitted(pen, brief, width - pen.measureText(ending).width) + ending;
  });
}
