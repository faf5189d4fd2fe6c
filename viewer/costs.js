// Costs by function and by arc. These are the rules of src/profile/graph.c, for any part of a profile.
import { INLINED, TAIL, holderOf, locations, profile, steps } from "./data.js";

/**
 * @typedef {NonNullable<typeof import("./data.js").callGraph>} CallGraph
 * @typedef {import("./tree.js").Tree} Tree
 * @typedef {import("./tree.js").Weights} Weights
 * @typedef {object} ExactPart The amounts of an exact call graph, and by owner whether they count.
 * @property {Float64Array} costs
 * @property {Float64Array} arcs
 * @property {Uint8Array} owners
 * @property {number} total
 */

/** What some of an arc is. One that is none of these is not present. */
export const [SOME_PLAIN, SOME_TAIL, SOME_INLINED] = [1, 2, 4];

const byFunction = () => new Float64Array(profile.functions.length);

/** Numbers the distinct pairs of a caller and a callee. A Map takes five times as long. */
class Pairs {
  /** @param {number} most */
  constructor(most) {
    this.count = 0;
    this.caller = new Int32Array(most);
    this.callee = new Int32Array(most);
    this.slots = new Int32Array(2 ** Math.ceil(Math.log2(most * 1.5 + 2)));
  }

  /** @type {(caller: number, callee: number) => number} */
  indexOf(caller, callee) {
    const hash = Math.imul(Math.imul(caller, 0x9e3779b1) ^ callee, 0x85ebca6b);
    for (let slot = hash ^ (hash >>> 15); ; slot++) {
      slot &= this.slots.length - 1;
      const index = this.slots[slot] - 1;
      if (index < 0) {
        this.caller[this.count] = caller;
        this.callee[this.count] = callee;
        return (this.slots[slot] = ++this.count) - 1;
      }
      if (this.caller[index] === caller && this.callee[index] === callee) return index;
    }
  }
}

/** The arcs' figures, by the index of their pair. */
export class Arcs {
  /** @param {Pairs} pairs */
  constructor({ count, caller, callee }) {
    this.count = count;
    this.caller = caller;
    this.callee = callee;
    this.flags = new Uint8Array(count);
    this.cost = new Float64Array(count);
    this.calls = new Float64Array(count);
    this.tailCalls = new Float64Array(count);
    /** By function: the same number, from 1, in those that call each other. Otherwise 0. */
    this.cycle = new Int32Array(profile.functions.length);
  }

  /** The arcs that are present, as a list for each function. Links are indexes plus one.
   * @param {Int32Array} end Their callers, or their callees. */
  listsBy(end) {
    const [first, next] = [new Int32Array(this.cycle.length), new Int32Array(this.count)];
    for (let arc = 0; arc < this.count; arc++) {
      if (!this.flags[arc]) continue;
      next[arc] = first[end[arc]];
      first[end[arc]] = arc + 1;
    }
    return { first, next };
  }

  /** Tarjan's search for strongly connected components, with its own stack. */
  findCycles() {
    const { callee, caller, cycle } = this;
    const { first: pending, next } = this.listsBy(caller);
    const [number, low, component] = [0, 0, 0].map(() => new Int32Array(cycle.length));
    const [path, open] = /** @type {number[][]} */ ([[], []]);
    for (let start = 0, visits = 0; start < cycle.length; start++)
      for (!number[start] && path.push(start); path.length;) {
        const at = path[path.length - 1];
        if (!number[at]) open.push(at);
        low[at] ||= number[at] = ++visits;
        const arc = pending[at] - 1;
        if (arc < 0) {
          while (low[at] === number[at] && !component[at]) component[Number(open.pop())] = number[at];
          path.pop();
        } else if (!number[callee[arc]]) {
          path.push(callee[arc]);
        } else {
          if (!component[callee[arc]]) low[at] = Math.min(low[at], low[callee[arc]]);
          pending[at] = next[arc];
        }
      }
    for (let arc = 0; arc < this.count; arc++)
      if (this.flags[arc] && component[caller[arc]] === component[callee[arc]])
        cycle[caller[arc]] = component[caller[arc]];
    return this;
  }

  /** @param {number} arc */
  isInCycle(arc) {
    return this.cycle[this.caller[arc]] > 0 && this.cycle[this.caller[arc]] === this.cycle[this.callee[arc]];
  }
}

/** A function counts once in each stack, however often it recurs. @type {(tree: Tree, weights: Weights) => Float64Array[]} */
export function costsOfStacks({ count, id, end }, weights) {
  const [self, inclusive] = [byFunction(), byFunction()];
  const openUntil = new Int32Array(self.length);
  for (let row = 1; row < count; row = weights.total[row] ? row + 1 : end[row]) {
    self[id[row]] += weights.self[row];
    if (row < openUntil[id[row]]) continue;
    openUntil[id[row]] = end[row];
    inclusive[id[row]] += weights.total[row];
  }
  return [self, inclusive];
}

/** The arc that leads to each row, and the flags that the row gives it. @param {Tree} tree */
function indexArcs({ count, id, parent, step }) {
  const [pairs, arcOf, flagsOf] = [new Pairs(count), new Int32Array(count), new Uint8Array(count)];
  for (let row = 1; row < count; row++) {
    if (!parent[row]) continue;
    const [here, site] = [steps.location[step[row]], steps.location[step[parent[row]]]];
    const isTail = step[row] === locations.firstStep[here] && locations.kind[site] === TAIL;
    arcOf[row] = pairs.indexOf(id[parent[row]], id[row]);
    flagsOf[row] =
      (isTail ? SOME_TAIL : 0) | (steps.kind[step[row]] === INLINED ? SOME_INLINED : 0) || SOME_PLAIN;
  }
  return { pairs, arcOf, flagsOf };
}

/** @type {Map<Tree, ReturnType<typeof indexArcs>>} */
const arcIndexes = new Map();

/** @type {(tree: Tree, weights: Weights) => Arcs} */
export function arcsOfStacks(tree, { total }) {
  const index = arcIndexes.get(tree) ?? indexArcs(tree);
  arcIndexes.set(tree, index);
  const [{ count, end }, { pairs, arcOf, flagsOf }] = [tree, index];
  const [arcs, openUntil] = [new Arcs(pairs), new Int32Array(pairs.count)];
  for (let row = 1; row < count; row = total[row] ? row + 1 : end[row]) {
    if (!total[row] || !flagsOf[row]) continue;
    arcs.flags[arcOf[row]] |= flagsOf[row];
    if (row < openUntil[arcOf[row]]) continue;
    openUntil[arcOf[row]] = end[row];
    arcs.cost[arcOf[row]] += total[row];
  }
  return arcs.findCycles();
}

/** @type {(graph: CallGraph, part: ExactPart) => Arcs} */
function exactArcs({ arcs: { count, owner, site, target, isTail, calls } }, part) {
  const pairs = new Pairs(count);
  const arcOf = site.map((location, i) => pairs.indexOf(holderOf(location), holderOf(target[i])));
  const arcs = new Arcs(pairs);
  arcOf.forEach((arc, i) => {
    if (!part.owners[owner[i]]) return;
    arcs.flags[arc] |= isTail[i] ? SOME_TAIL : SOME_PLAIN;
    arcs.calls[arc] += calls[i];
    arcs.tailCalls[arc] += isTail[i] * calls[i];
    if (arcs.caller[arc] !== arcs.callee[arc])
      arcs.cost[arc] = Math.min(part.total, arcs.cost[arc] + part.arcs[i]);
  });
  return arcs.findCycles();
}

/**
 * A function costs the greater of what it was called for and what it spent. In a cycle, the arcs count
 * inner activations again, so the whole cycle's cost is a bound.
 * @type {(self: Float64Array, arcs: Arcs, total: number) => Float64Array}
 */
function exactInclusive(self, arcs, total) {
  const { caller, callee, cost, cycle } = arcs;
  const [into, outOf] = [byFunction(), self.slice()];
  const [intoCycle, outOfCycle, members] = [0, 0, 0].map(() => new Float64Array(self.length + 1));
  self.forEach((own, id) => {
    outOfCycle[cycle[id]] += own;
    members[cycle[id]]++;
  });
  for (let arc = 0; arc < arcs.count; arc++) {
    outOf[caller[arc]] += cost[arc];
    into[callee[arc]] += cost[arc];
    if (arcs.isInCycle(arc)) continue;
    outOfCycle[cycle[caller[arc]]] += cost[arc];
    intoCycle[cycle[callee[arc]]] += cost[arc];
  }
  return self.map((own, id) => {
    if (!cycle[id] || members[cycle[id]] === 1) return Math.min(total, Math.max(into[id], outOf[id]));
    const bound = Math.max(intoCycle[cycle[id]], outOfCycle[cycle[id]]);
    return Math.min(total, bound, into[id] >= Math.max(own, 1) ? into[id] : outOf[id]);
  });
}

/** @param {CallGraph} graph @param {ExactPart} part */
export function costsOfCallGraph(graph, part) {
  const [self, calls, arcs] = [byFunction(), byFunction(), exactArcs(graph, part)];
  graph.costs.location.forEach((location, i) => {
    if (part.owners[graph.costs.owner[i]]) self[holderOf(location)] += part.costs[i];
  });
  arcs.calls.forEach((count, arc) => (calls[arcs.callee[arc]] += count));
  return { self, inclusive: exactInclusive(self, arcs, part.total), calls, arcs };
}
