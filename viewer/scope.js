// The part of the profile that every pane shows: one metric, some threads and a range of time.
import { SOME_INLINED, SOME_PLAIN, SOME_TAIL } from "./arcs.js";
import { arcsOfStacks, costsOfCallGraph, costsOfStacks } from "./costs.js";
import { amountsOf, callGraph, profile } from "./data.js";
import { everyone } from "./threads.js";
import { treeOf, weigh } from "./tree.js";

/**
 * @typedef {object} Arc
 * @property {number} caller
 * @property {number} callee
 * @property {number} cost
 * @property {number | null} calls
 * @property {number} tailCalls
 * @property {boolean} plain Some of it is, as with `tail` and `inlined`.
 * @property {boolean} tail
 * @property {boolean} inlined
 * @property {boolean} cycle
 */

/** In a comparison, the thread that has the old profile's stacks. */
const OLD_THREAD = 0;

export class Scope {
  /**
   * @param {number} metric
   * @param {import("./threads.js").Group} group
   * @param {import("./tree.js").Range | null} range
   * @param {boolean} inlined Whether inlined frames are shown.
   */
  constructor(metric, group, range, inlined) {
    this.metric = metric;
    this.group = group;
    this.range = range;
    this.tree = treeOf(inlined);
    this.weights = weigh(this.tree, metric, group.threads, range);
    this.oldWeights = profile.comparison && weigh(this.tree, metric, [OLD_THREAD], null);
    this.exact = this.exactPart();
    this.total = this.exact?.total ?? this.weights.total[0];
    const exact = callGraph && this.exact && costsOfCallGraph(callGraph, this.exact);
    const [self, inclusive] = exact ? [exact.self, exact.inclusive] : costsOfStacks(this.tree, this.weights);
    this.self = self;
    this.inclusive = inclusive;
    this.calls = exact && profile.has_calls ? exact.calls : null;
    this.knownArcs = exact?.arcs;
    this.functions = [...profile.functions.keys()].filter((id) => inclusive[id] || this.calls?.[id]);
    this.hottest = this.functions.reduce((best, id) => (best < 0 || self[id] > self[best] ? id : best), -1);
  }

  /** A call graph has no times, and may not tell threads apart. It serves if it has just what the stacks have.
   * @returns {import("./costs.js").ExactPart | null} */
  exactPart() {
    if (!callGraph || this.range) return null;
    const { costs, arcs } = amountsOf(this.metric);
    const owners = new Uint8Array(profile.threads.length + 1).fill(Number(this.group === everyone));
    for (const thread of this.group.threads) owners[thread + 1] = 1;
    const total = callGraph.costs.owner.reduce((sum, owner, i) => sum + owners[owner] * costs[i], 0);
    return this.group === everyone || total === this.weights.total[0] ? { costs, arcs, owners, total } : null;
  }

  /** Only the call graph's pane needs those of stacks. */
  get arcs() {
    return (this.knownArcs ??= arcsOfStacks(this.tree, this.weights));
  }

  /** The arcs into or out of the functions, the costliest first. @param {number[]} ids */
  arcsAround(ids) {
    const marks = new Uint8Array(profile.functions.length);
    for (const id of ids) marks[id] = 1;
    const { count, flags, caller, callee, cost, calls, tailCalls } = this.arcs;
    /** @type {Arc[]} */
    const found = [];
    for (let arc = 0; arc < count; arc++)
      if (flags[arc] && (marks[caller[arc]] || marks[callee[arc]]))
        found.push({
          caller: caller[arc],
          callee: callee[arc],
          cost: cost[arc],
          calls: this.calls && calls[arc],
          tailCalls: tailCalls[arc] ?? 0,
          plain: Boolean(flags[arc] & SOME_PLAIN),
          tail: Boolean(flags[arc] & SOME_TAIL),
          inlined: Boolean(flags[arc] & SOME_INLINED),
          cycle: this.arcs.isInCycle(arc),
        });
    return found.sort((a, b) => b.cost - a.cost || (b.calls ?? 0) - (a.calls ?? 0));
  }

  /** The rows of a function that have weight, and are not under another of its rows. @param {number} subject */
  outermostRows(subject) {
    const [{ count, id, end }, { total }] = [this.tree, this.weights];
    const found = [];
    for (let row = 1; row < count; row = total[row] && id[row] !== subject ? row + 1 : end[row])
      if (total[row] && id[row] === subject) found.push(row);
    return found;
  }

  /**
   * Where marked functions are. By row: the weight of the stacks that have one there or below, and
   * whether one is there or above.
   * @param {Uint8Array} marks
   */
  locate(marks) {
    const [{ count, id, parent }, { total }] = [this.tree, this.weights];
    const [below, above] = [new Float64Array(count), new Uint8Array(count)];
    for (let row = count - 1; row > 0; row--)
      below[parent[row]] += marks[id[row]] ? (below[row] = total[row]) : below[row];
    for (let row = 1; row < count; row++) above[row] = marks[id[row]] | above[parent[row]];
    return { marks, below, above };
  }
}
