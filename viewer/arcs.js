// The arcs between functions, and the cycles that they form.
import { profile } from "./data.js";

/** What some of an arc is. One that is none of these is not present. */
export const [SOME_PLAIN, SOME_TAIL, SOME_INLINED] = [1, 2, 4];

/** The indexes of `ids` in the order of their functions, and where each function's start. -1 is left out.
 * @param {Int32Array} ids */
export function orderByFunction(ids) {
  const first = new Int32Array(profile.functions.length + 1);
  for (let i = 0; i < ids.length; i++) if (ids[i] >= 0) first[ids[i] + 1]++;
  for (let id = 1; id < first.length; id++) first[id] += first[id - 1];
  const [order, free] = [new Int32Array(first[first.length - 1]), first.slice()];
  for (let i = 0; i < ids.length; i++) if (ids[i] >= 0) order[free[ids[i]]++] = i;
  return { first, order };
}

/**
 * Numbers the distinct pairs among some calls, in the order of their callers. The call `order[i]` is of
 * the pair `arcAt[i]`, and a function's pairs start at its entry in `firstOut`.
 * @param {Int32Array} callers @param {Int32Array} callees
 */
export function findPairs(callers, callees) {
  const { first, order } = orderByFunction(callers);
  const [caller, callee, arcAt] = [0, 0, 0].map(() => new Int32Array(order.length));
  const [firstOut, latest] = [new Int32Array(first.length), new Int32Array(first.length).fill(-1)];
  let count = 0;
  for (let id = 0; id + 1 < first.length; firstOut[++id] = count)
    for (let i = first[id]; i < first[id + 1]; i++) {
      const other = callees[order[i]];
      if (latest[other] < firstOut[id]) {
        caller[count] = id;
        callee[count] = other;
        latest[other] = count++;
      }
      arcAt[i] = latest[other];
    }
  return { count, caller, callee: callee.subarray(0, count), firstOut, order, arcAt };
}

/** The arcs' figures, by the number of their pair. */
export class Arcs {
  /** @param {ReturnType<typeof findPairs>} pairs @param {boolean} hasCalls */
  constructor({ count, caller, callee, firstOut }, hasCalls) {
    this.count = count;
    this.caller = caller;
    this.callee = callee;
    this.firstOut = firstOut;
    this.flags = new Uint8Array(count);
    this.cost = new Float64Array(count);
    this.calls = new Float64Array(hasCalls ? count : 0);
    this.tailCalls = new Float64Array(hasCalls ? count : 0);
    /** By function: the same number, from 1, in those that call each other. Otherwise 0. */
    this.cycle = new Int32Array(profile.functions.length);
  }

  /** Tarjan's search for strongly connected components, with its own stack. Numbers are from 1. */
  findComponents() {
    const { callee, flags, firstOut } = this;
    const [number, low, component] = [0, 0, 0].map(() => new Int32Array(this.cycle.length));
    const pending = firstOut.slice();
    const [path, open] = /** @type {number[][]} */ ([[], []]);
    for (let start = 0, visits = 0; start < number.length; start++) {
      if (!number[start]) path.push(start);
      while (path.length) {
        const at = path[path.length - 1];
        if (!number[at]) {
          low[at] = number[at] = ++visits;
          open.push(at);
        }
        let arc = pending[at];
        for (; arc < firstOut[at + 1] && (!flags[arc] || number[callee[arc]]); arc++)
          if (flags[arc] && !component[callee[arc]]) low[at] = Math.min(low[at], low[callee[arc]]);
        pending[at] = arc;
        if (arc < firstOut[at + 1]) {
          path.push(callee[arc]);
        } else {
          while (low[at] === number[at] && !component[at]) component[Number(open.pop())] = number[at];
          path.pop();
        }
      }
    }
    return component;
  }

  findCycles() {
    const { callee, flags, firstOut, cycle } = this;
    const component = this.findComponents();
    for (let id = 0; id < cycle.length; id++)
      for (let arc = firstOut[id]; arc < firstOut[id + 1] && !cycle[id]; arc++)
        if (flags[arc] && component[id] === component[callee[arc]]) cycle[id] = component[id];
    return this;
  }

  /** @param {number} arc */
  isInCycle(arc) {
    return this.cycle[this.caller[arc]] > 0 && this.cycle[this.caller[arc]] === this.cycle[this.callee[arc]];
  }
}
