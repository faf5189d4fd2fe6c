// Costs by function and by arc. These are the rules of src/profile/graph.c, for any part of a profile.
import { Arcs, SOME_INLINED, SOME_PLAIN, SOME_TAIL, findPairs } from "./arcs.js";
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

const byFunction = () => new Float64Array(profile.functions.length);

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

/** What holds for any weights: the flags that each row gives its arc, and whether it adds to the cost, which
 * it does not under another row of that arc. Both are in the order of the pairs. @param {Tree} tree */
function indexArcs({ count, id, parent, step, end }) {
  const [callers, flagsOfRow] = [new Int32Array(count).fill(-1), new Uint8Array(count)];
  for (let row = 1; row < count; row++) {
    if (!parent[row]) continue;
    const isCalled = step[row] === locations.firstStep[steps.location[step[row]]];
    const tail = isCalled && locations.kind[steps.location[step[parent[row]]]] === TAIL ? SOME_TAIL : 0;
    flagsOfRow[row] = tail | (steps.kind[step[row]] === INLINED ? SOME_INLINED : 0) || SOME_PLAIN;
    callers[row] = id[parent[row]];
  }
  const pairs = findPairs(callers, id);
  const { order, arcAt } = pairs;
  const [flags, adds, openUntil] = [
    new Uint8Array(order.length),
    new Uint8Array(order.length),
    new Int32Array(pairs.count),
  ];
  for (let i = 0; i < order.length; i++) {
    flags[i] = flagsOfRow[order[i]];
    if (order[i] < openUntil[arcAt[i]]) continue;
    adds[i] = 1;
    openUntil[arcAt[i]] = end[order[i]];
  }
  return { pairs, flags, adds };
}

/** @type {Map<Tree, ReturnType<typeof indexArcs>>} */
const arcIndexes = new Map();

/** @type {(tree: Tree, weights: Weights) => Arcs} */
export function arcsOfStacks(tree, { total }) {
  const index = arcIndexes.get(tree) ?? indexArcs(tree);
  arcIndexes.set(tree, index);
  const [arcs, { order, arcAt }, { flags, adds }] = [new Arcs(index.pairs, false), index.pairs, index];
  for (let i = 0; i < order.length; i++) {
    const weight = total[order[i]];
    arcs.flags[arcAt[i]] |= weight ? flags[i] : 0;
    arcs.cost[arcAt[i]] += adds[i] * weight;
  }
  return arcs.findCycles();
}

/** @type {ReturnType<typeof findPairs> | undefined} */
let exactPairs;

/** @type {(graph: CallGraph, part: ExactPart) => Arcs} */
function exactArcs({ arcs: { owner, site, target, isTail, calls } }, part) {
  exactPairs ??= findPairs(Int32Array.from(site, holderOf), Int32Array.from(target, holderOf));
  const [arcs, { order, arcAt }] = [new Arcs(exactPairs, true), exactPairs];
  order.forEach((i, place) => {
    const arc = arcAt[place];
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
