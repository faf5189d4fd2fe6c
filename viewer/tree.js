// The stacks as rows in depth-first order, with inlined frames or without, and the weight on each row.
import { INLINED, contexts, locations, steps } from "./data.js";

/**
 * @typedef {ReturnType<typeof layOutTree>} Tree
 * @typedef {{self: Float64Array, total: Float64Array}} Weights By row.
 * @typedef {[from: number, to: number]} Range In ns. It holds `from` and not `to`.
 */

/** Row 0 is the root, and is no frame. A row's descendants lie before its `end`. @param {boolean} inlined */
function layOutTree(inlined) {
  const { firstStep, kind } = locations;
  const { location, parent: outer } = contexts;
  /** How many rows a context has. @param {number} context */
  const rowsOf = (context) =>
    inlined
      ? firstStep[location[context] + 1] - firstStep[location[context]]
      : Number(kind[location[context]] !== INLINED || !outer[context]);
  /** First the size of each context's subtree, and once it is placed, the next free row in it. */
  const room = new Int32Array(contexts.count);
  for (let context = contexts.count - 1; context > 0; context--)
    room[outer[context]] += room[context] += rowsOf(context);
  const count = room[0] + 1;
  const [step, id, parent, end] = [0, 0, 0, 0].map(() => new Int32Array(count));
  const rowOf = new Int32Array(contexts.count);
  [id[0], end[0], room[0]] = [-1, count, 1];
  for (let context = 1; context < contexts.count; context++) {
    let row = room[outer[context]];
    let above = rowOf[outer[context]];
    const last = (room[outer[context]] += room[context]);
    for (let i = 0, length = rowsOf(context); i < length; i++, above = row++) {
      step[row] = firstStep[location[context]] + i;
      id[row] = steps.id[step[row]];
      parent[row] = above;
      end[row] = last;
    }
    rowOf[context] = above;
    room[context] = row;
  }
  return { count, step, id, parent, end, rowOf };
}

/** @type {Tree[]} */
const trees = [];

/** @param {boolean} inlined */
export const treeOf = (inlined) => (trees[Number(inlined)] ??= layOutTree(inlined));

/**
 * @param {Tree} tree
 * @param {ReturnType<typeof import("./data.js").amountsOf>["samples"]} samples
 * @param {number[]} threads
 * @param {Range | null} range
 * @returns {Weights}
 */
export function weigh({ count, parent, rowOf }, { first, time, context, amount }, threads, range) {
  const [from, to] = range ?? [-Infinity, Infinity];
  const self = new Float64Array(count);
  for (const thread of threads)
    for (let i = first[thread]; i < first[thread + 1] && time[i] < to; i++)
      if (time[i] >= from) self[rowOf[context[i]]] += amount[i];
  const total = self.slice();
  for (let row = count - 1; row > 0; row--) total[parent[row]] += total[row];
  return { self, total };
}
