// The profile, as src/formats/html.c and html_tables.c write it into the page.
import { byId } from "./dom.js";

/**
 * @typedef {{pid: number, tid: number, name: string, process: string, command: string}} Thread
 * @typedef {object} Metric
 * @property {string} name
 * @property {string} unit
 * @property {number} unit_ns The time that an amount of 1 stands for, or 0 if it is no time.
 * @typedef {{self: number, inclusive: number, calls: number | null}} Measure
 * @typedef {{name: string, module: string, old: Measure, new: Measure}} Change
 * @typedef {object} Comparison
 * @property {number} old_total
 * @property {number} new_total
 * @property {number | null} old_whole
 * @property {number | null} new_whole
 * @property {Change[]} functions
 * @typedef {object} Profile
 * @property {string} command
 * @property {string} input The name of the file that it was read from.
 * @property {string} capture
 * @property {string} architecture
 * @property {number} start_ns
 * @property {number} duration_ns
 * @property {number} slot_ns What the samples' times are multiples of.
 * @property {string[]} notes
 * @property {Metric[]} metrics
 * @property {number} first_metric
 * @property {Thread[]} threads
 * @property {boolean} marks_cuts Whether a stack that is not marked as cut is known to be whole.
 * @property {{id: number, reason: string, remedy: string}[]} cuts
 * @property {[name: string, module: string, brief?: string][]} functions
 * @property {string[]} files
 * @property {boolean} estimated
 * @property {boolean} has_calls
 * @property {string} companion The checksum of the source text that belongs to this page, or "".
 * @property {Comparison | null} comparison
 */

/** In the order of enum ts_location_kind. */
export const KINDS = ["native", "kernel", "jit", "tail", "inlined", "marker", "cut"];
export const [NATIVE, KERNEL, JIT, TAIL, INLINED] = KINDS.keys();
export const CUT = KINDS.indexOf("cut");

/** Control characters are shown as in the text reports. @type {(key: string, value: unknown) => unknown} */
const printable = (_, value) =>
  typeof value === "string"
    ? value.replace(/\p{Cc}/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`)
    : value;

const dataText = byId("data").textContent ?? "";

/** Reviving is slow, and control characters are rare. @type {Profile} */
export const profile = JSON.parse(
  dataText,
  /\\u00[01789]|\\[bfnrt]|\x7f/.test(dataText) ? printable : undefined,
);

/** Reads the numbers of one table in turn. */
class Numbers {
  /** @param {string} id */
  constructor(id) {
    this.bytes = atob(byId(id).textContent ?? "");
    this.at = 0;
    byId(id).remove();
  }

  next() {
    let byte = this.bytes.charCodeAt(this.at++);
    let value = byte & 127;
    for (let scale = 128; byte > 127; scale *= 128) {
      byte = this.bytes.charCodeAt(this.at++);
      value += (byte & 127) * scale;
    }
    return value;
  }

  /**
   * A count of rows, and then the rows.
   * @template {string} Name
   * @param {Name[]} names
   */
  table(names) {
    const count = this.next();
    const columns = names.map(() => new Float64Array(count));
    for (let row = 0; row < count; row++) for (const column of columns) column[row] = this.next();
    const named = Object.fromEntries(names.map((name, i) => [name, columns[i]]));
    return { count, .../** @type {Record<Name, Float64Array>} */ (named) };
  }

  /** @param {number} count */
  amounts(count) {
    const column = new Float64Array(count);
    for (let i = 0; i < count; i++) column[i] = this.next();
    return column;
  }
}

/** @param {Numbers} numbers */
function readLocations(numbers) {
  const count = numbers.next();
  const [kind, address, firstStep] = [
    new Uint8Array(count),
    new Float64Array(count),
    new Int32Array(count + 1),
  ];
  for (let i = 0; i < count; i++) {
    kind[i] = numbers.next();
    address[i] = numbers.next();
    firstStep[i + 1] = firstStep[i] + numbers.next();
  }
  return { count, kind, address, firstStep };
}

/** They are written innermost first. @param {Numbers} numbers */
function readSteps(numbers) {
  const { firstStep } = locations;
  const count = firstStep[locations.count];
  const [id, file, line, location] = [0, 0, 0, 0].map(() => new Int32Array(count));
  const kind = new Uint8Array(count).fill(INLINED);
  for (let i = 0; i < locations.count; i++) {
    kind[firstStep[i]] = locations.kind[i];
    for (let step = firstStep[i + 1] - 1; step >= firstStep[i]; step--) {
      location[step] = i;
      id[step] = numbers.next();
      file[step] = numbers.next();
      line[step] = numbers.next();
    }
  }
  return { count, id, file, line, location, kind };
}

/** @param {Numbers} numbers */
function readContexts(numbers) {
  const count = numbers.next();
  const [location, parent] = [new Int32Array(count), new Int32Array(count)];
  for (let i = 1; i < count; i++) {
    const head = numbers.next();
    location[i] = head >>> 1;
    parent[i] = i - 1;
    for (let levels = head & 1 && numbers.next(); levels > 0; levels--) parent[i] = parent[parent[i]];
  }
  return { count, location, parent };
}

/** @param {Numbers} numbers */
function readCallGraph(numbers) {
  return {
    costs: numbers.table(["owner", "location"]),
    arcs: numbers.table(["owner", "site", "target", "isTail", "calls"]),
    jumps: numbers.table(["owner", "site", "executed", "taken"]),
  };
}

const locationNumbers = new Numbers("locations");

/** Places in the code. Each has one or more steps. */
export const locations = readLocations(locationNumbers);

/** The source frames of each location: the function that holds the code, then those inlined there. */
export const steps = readSteps(locationNumbers);

/** The stacks of all threads as one tree of locations, depth first. 0 is its root. */
export const contexts = readContexts(new Numbers("contexts"));

/** A trace's exact costs, arcs and jumps, less their amounts. An owner is a thread plus one, or 0 if unknown. */
export const callGraph = byId("call-graph") ? readCallGraph(new Numbers("call-graph")) : null;

/** The function that holds a location's code. @param {number} location */
export const holderOf = (location) => steps.id[locations.firstStep[location]];

/** A thread's samples start at its entry in `first`. A time is in ns, or -1 if it is not known.
 * @param {Numbers} numbers */
function readAmounts(numbers) {
  const count = numbers.next();
  const first = new Int32Array(profile.threads.length + 1);
  const [time, context, amount] = [new Float64Array(count), new Int32Array(count), new Float64Array(count)];
  let latest = -1;
  for (let thread = 0, i = 0; thread < profile.threads.length; thread++) {
    first[thread + 1] = i + numbers.next();
    for (let slot = -1; i < first[thread + 1]; i++) {
      slot += numbers.next();
      time[i] = slot < 0 ? -1 : slot * profile.slot_ns;
      context[i] = numbers.next();
      amount[i] = numbers.next();
      latest = Math.max(latest, time[i]);
    }
  }
  return {
    samples: { first, time, context, amount, latest },
    costs: numbers.amounts(callGraph?.costs.count ?? 0),
    arcs: numbers.amounts(callGraph?.arcs.count ?? 0),
  };
}

/** @type {ReturnType<typeof readAmounts>[]} */
const amountsRead = [];

/** A metric's samples, and its amounts in the call graph. @param {number} metric */
export const amountsOf = (metric) => (amountsRead[metric] ??= readAmounts(new Numbers(`metric-${metric}`)));

/** In a comparison, each function's costs on both sides. @type {Change[]} */
export const changes = [];
if (profile.comparison) {
  const ids = new Map(profile.functions.map(([name], id) => [name, id]));
  for (const change of profile.comparison.functions) {
    const id = ids.get(change.name) ?? profile.functions.length;
    profile.functions[id] = [change.name, change.module, profile.functions[id]?.[2]];
    changes[id] = change;
  }
}

/** @param {number} id */
export const nameOf = (id) => profile.functions[id][0];

/** A long C++ or Rust name without its template arguments, as in the text reports. @param {number} id */
export const briefNameOf = (id) => profile.functions[id][2] ?? nameOf(id);

/** Empty where the name says it already. @param {number} id */
export function moduleOf(id) {
  const [name, module] = profile.functions[id];
  return name.startsWith(`${module}+`) ? "" : module;
}

/** Inlined only if the function is never seen otherwise. */
export const functionKinds = new Uint8Array(profile.functions.length).fill(INLINED);
steps.kind.forEach((kind, step) => {
  if (kind !== INLINED) functionKinds[steps.id[step]] = kind === TAIL ? NATIVE : kind;
});
