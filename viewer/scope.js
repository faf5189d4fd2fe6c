// Costs for a choice of threads. Recursion counts once in each stack.
import { INLINED, TAIL, exactGraph, labels, profile, rows, threadRows } from "./data.js";

/** @typedef {import("./data.js").Arc} Arc */

const MAX_KNOWN_ARCS = 50;

export class Scope {
  /** @param {string} choice "" for all, "p" and a process id, or "t" and a thread's id. */
  constructor(choice) {
    const chosen = profile.threads.filter(({ id, pid }) => [`t${id}`, `p${pid}`].includes(choice));
    this.choice = choice;
    /** Finding arcs takes a pass over every row, and each resize asks again. @type {Map<string, Arc[]>} */
    this.knownArcs = new Map();
    this.threads = new Set((chosen.length ? chosen : profile.threads).map(({ id }) => id));
    this.roots = [...this.threads].map((id) => threadRows.get(id) ?? 0).sort((a, b) => a - b);
    /** An exact graph knows no threads, so it serves only for all of them. */
    this.graph = this.threads.size === profile.threads.length ? exactGraph : null;
    this.total = this.graph ? profile.total : this.roots.reduce((sum, root) => sum + rows.total[root], 0);
    const costs = this.graph ?? costsUnder(this.roots);
    this.self = costs.self;
    this.inclusive = costs.inclusive;
    this.cycle = costs.cycle;
    this.calls = this.graph?.calls ?? null;
    this.functions = [...profile.functions.keys()].filter((id) => this.inclusive[id] || this.calls?.[id]);
    this.hottest = this.functions.reduce(
      (best, id) => (best < 0 || this.self[id] > this.self[best] ? id : best),
      -1,
    );
  }

  /** The weight of the stacks that hold a marked function. @param {Uint8Array} marks */
  weightThrough(marks) {
    let weight = 0;
    for (const root of this.roots)
      for (let row = root + 1; row < rows.end[root];) {
        const found = marks[labels.id[rows.label[row]]];
        if (found) weight += rows.total[row];
        row = found ? rows.end[row] : row + 1;
      }
    return weight;
  }

  /** The arcs into or out of the functions, the costliest first. @param {number[]} ids */
  arcsAround(ids) {
    const key = ids.join();
    if (this.knownArcs.size > MAX_KNOWN_ARCS) this.knownArcs.clear();
    this.knownArcs.set(key, this.knownArcs.get(key) ?? this.findArcs(ids));
    return this.knownArcs.get(key) ?? [];
  }

  /** @param {number[]} ids */
  findArcs(ids) {
    const marks = new Uint8Array(profile.functions.length);
    for (const id of ids) marks[id] = 1;
    const arcs = this.graph?.arcs.filter((arc) => marks[arc.caller] || marks[arc.callee]);
    return (arcs ?? arcsUnder(this.roots, marks)).sort(
      (a, b) => b.cost - a.cost || (b.calls ?? 0) - (a.calls ?? 0),
    );
  }
}

/** @param {number[]} roots */
function costsUnder(roots) {
  const count = profile.functions.length;
  const [self, inclusive, cycle] = [
    new Float64Array(count),
    new Float64Array(count),
    new Float64Array(count),
  ];
  const { label, end, total } = rows;
  const openUntil = new Int32Array(count);
  for (const root of roots) {
    for (let row = root + 1; row < end[root]; row++) {
      const id = labels.id[label[row]];
      self[id] += rows.self[row];
      if (row < openUntil[id]) {
        cycle[id] = 1;
      } else {
        openUntil[id] = end[row];
        inclusive[id] += total[row];
      }
    }
  }
  return { self, inclusive, cycle };
}

/** An arc is marked as a cycle's if it leads to a function that is on the stack already.
 * @type {(roots: number[], marks: Uint8Array) => Arc[]} */
function arcsUnder(roots, marks) {
  /** @type {Map<number, Arc & {openUntil: number}>} */
  const arcs = new Map();
  const { label, parent, end } = rows;
  const openUntil = new Int32Array(marks.length);
  for (const root of roots)
    for (let row = root + 1; row < end[root]; row++) {
      const callee = labels.id[label[row]];
      const again = row < openUntil[callee];
      if (!again) openUntil[callee] = end[row];
      const caller = labels.id[label[parent[row]]];
      if (parent[row] === root || !(marks[caller] || marks[callee])) continue;
      const key = caller * marks.length + callee;
      let arc = arcs.get(key);
      if (!arc) {
        arc = {
          caller,
          callee,
          cost: 0,
          calls: null,
          tail: false,
          inlined: true,
          cycle: false,
          openUntil: 0,
        };
        arcs.set(key, arc);
      }
      arc.tail ||= labels.kind[label[parent[row]]] === TAIL;
      arc.inlined &&= labels.kind[label[row]] === INLINED;
      arc.cycle ||= again;
      if (row < arc.openUntil) continue;
      arc.openUntil = end[row];
      arc.cost += rows.total[row];
    }
  return [...arcs.values()];
}
