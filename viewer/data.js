// The profile, as src/formats/html.c writes it into the page.
import { byId } from "./dom.js";

/**
 * @typedef {{id: number, pid: number, tid: number, name: string, process: string, total: number}} Thread
 * @typedef {{self: number, inclusive: number, calls: number | null}} Measure
 * @typedef {{name: string, module: string, old: Measure, new: Measure}} Change
 * @typedef {{caller: number, callee: number, cost: number, calls: number | null,
 *            tail: boolean, inlined: boolean, cycle: boolean}} Arc
 * @typedef {{thread: number, file: number, line: number, self: number, inclusive: number}} Spot
 * @typedef {object} Profile
 * @property {string} unit
 * @property {number} total
 * @property {string} command
 * @property {string} input The name of the file that it was read from.
 * @property {string} event
 * @property {string} capture
 * @property {string} architecture
 * @property {number} period_ns
 * @property {number} start_ns
 * @property {number} duration_ns
 * @property {string[]} notes
 * @property {Thread[]} threads
 * @property {number | null} whole
 * @property {{reason: string, remedy: string}[]} cuts
 * @property {[name: string, module: string][]} functions
 * @property {{path: string, changed: boolean, lines: Record<number, string>}[]} files
 * @property {boolean} estimated
 * @property {boolean} [has_calls]
 * @property {{old_total: number, new_total: number, functions: Change[]} | null} comparison
 */

/** In the order of enum ts_location_kind. */
export const KINDS = ["native", "kernel", "jit", "tail", "inlined", "marker", "cut", "thread"];
export const [NATIVE, KERNEL, JIT, TAIL, INLINED, MARKER, CUT, THREAD] = KINDS.keys();

/** Control characters are shown as in the text reports. @type {(key: string, value: unknown) => unknown} */
const printable = (_, value) =>
  typeof value === "string"
    ? value.replace(/\p{Cc}/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`)
    : value;

/** @type {Profile} */
export const profile = JSON.parse(byId("data").textContent ?? "", printable);

/** Gives the next number of a table at each call. @param {string} id */
function numbersOf(id) {
  const bytes = atob(byId(id).textContent ?? "");
  byId(id).remove();
  let at = 0;
  return () => {
    let byte = bytes.charCodeAt(at++);
    let value = byte & 127;
    for (let scale = 128; byte > 127; scale *= 128) {
      byte = bytes.charCodeAt(at++);
      value += (byte & 127) * scale;
    }
    return value;
  };
}

/** @param {() => number} next */
function readLabels(next) {
  const count = next();
  const [kind, id] = [new Uint8Array(count), new Int32Array(count)];
  for (let i = 0; i < count; i++) {
    kind[i] = next();
    id[i] = next();
  }
  return { kind, id };
}

/** The tree, depth first. A row's descendants lie before its `end`. @param {() => number} next */
function readRows(next) {
  const count = next();
  const [label, parent, end] = [new Int32Array(count), new Int32Array(count), new Int32Array(count)];
  const [self, total] = [new Float64Array(count), new Float64Array(count)];
  for (let row = 0, open = -1; row < count; row++) {
    const head = next();
    label[row] = head >>> 1;
    parent[row] = open;
    open = row;
    if (!(head & 1)) continue;
    total[row] = self[row] = next();
    for (let closing = next(); closing > 0; closing--) {
      end[open] = row + 1;
      if (parent[open] >= 0) total[parent[open]] += total[open];
      open = parent[open];
    }
  }
  return { count, label, parent, end, self, total };
}

const nextOfTree = numbersOf("rows");

/** A label is a kind of frame, and the id of its function or thread. */
export const labels = readLabels(nextOfTree);
export const rows = readRows(nextOfTree);

/** The row at the root of each thread, by the thread's id. @type {Map<number, number>} */
export const threadRows = new Map();
for (let row = 0; row < rows.count; row = rows.end[row]) threadRows.set(labels.id[rows.label[row]], row);

/** In a comparison, each function's costs on both sides. @type {Change[]} */
export const changes = [];
if (profile.comparison) {
  const ids = new Map(profile.functions.map(([name], id) => [name, id]));
  for (const change of profile.comparison.functions) {
    const id = ids.get(change.name) ?? profile.functions.length;
    profile.functions[id] = [change.name, change.module];
    changes[id] = change;
  }
}

/** @param {number} id */
export const nameOf = (id) => profile.functions[id][0];

/** @type {string[]} */
const briefNames = [];

/** A long C++ or Rust name without its template arguments, which would hide its last part. @param {number} id */
export function briefNameOf(id) {
  const name = nameOf(id);
  if (name.length <= 40 || id in briefNames) return briefNames[id] ?? name;
  let [brief, depth] = ["", 0];
  for (const part of name.split(/(operator ?(?:<=>|<<?=?|>>?=?)|->|[<>])/)) {
    if (part === "<" && (depth || /(\w|operator\S+ ?)$/.test(brief))) brief += depth++ ? "" : "<…>";
    else if (!depth) brief += part;
    else if (part === ">") depth--;
  }
  return (briefNames[id] = depth ? name : brief);
}

/** Empty where the name says it already. @param {number} id */
export function moduleOf(id) {
  const [name, module] = profile.functions[id];
  return name.startsWith(`${module}+`) ? "" : module;
}

/** Inlined only if the function is never seen otherwise. */
export const functionKinds = new Uint8Array(profile.functions.length);
for (const inlined of [true, false])
  labels.kind.forEach((kind, label) => {
    if (kind !== THREAD && inlined === (kind === INLINED))
      functionKinds[labels.id[label]] = kind === TAIL ? NATIVE : kind;
  });

function readGraph() {
  const next = numbersOf("graph-data");
  const [self, inclusive, calls, cycle] = [0, 0, 0, 0].map(() => new Float64Array(profile.functions.length));
  for (let count = next(); count > 0; count--) {
    const id = next();
    for (const column of [self, inclusive, calls, cycle]) column[id] = next();
  }
  /** @type {Arc[]} */
  const arcs = Array.from({ length: next() }, () => {
    const [caller, callee, cost, count, tail] = [next(), next(), next(), next(), next() > 0];
    const inCycle = cycle[caller] > 0 && cycle[caller] === cycle[callee];
    return {
      caller,
      callee,
      cost,
      calls: profile.has_calls ? count : null,
      tail,
      inlined: false,
      cycle: inCycle,
    };
  });
  return { self, inclusive, calls: profile.has_calls ? calls : null, cycle, arcs };
}

export const exactGraph = byId("graph-data") ? readGraph() : null;

const nextOfLines = numbersOf("lines");
const SPOT_NUMBERS = 6;
const spotNumbers = Float64Array.from({ length: nextOfLines() * SPOT_NUMBERS }, nextOfLines);

/** The lines of a function that have a cost. Their thread is -1 in a call graph. @param {number} id */
export function spotsOf(id) {
  /** @type {Spot[]} */
  const spots = [];
  for (let at = 0; at < spotNumbers.length; at += SPOT_NUMBERS) {
    if (spotNumbers[at] !== id) continue;
    const [thread, file, line, self, inclusive] = spotNumbers.subarray(at + 1, at + SPOT_NUMBERS);
    spots.push({ thread: thread - 1, file, line, self, inclusive });
  }
  return spots;
}
