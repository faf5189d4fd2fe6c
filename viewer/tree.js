// The stacks as rows in depth-first order, with inlined frames or without, and the weight on each row.
import { INLINED, amountsOf, contexts, locations, steps } from "./data.js";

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
  let count = 1;
  for (let context = 1; context < contexts.count; context++) count += rowsOf(context);
  const [step, id, parent, end] = [0, 0, 0, 0].map(() => new Int32Array(count));
  const rowOf = new Int32Array(contexts.count);
  for (let context = 1, row = 1; context < contexts.count; context++) {
    rowOf[context] = rowOf[outer[context]];
    for (let i = 0, length = rowsOf(context); i < length; i++, rowOf[context] = row++) {
      step[row] = firstStep[location[context]] + i;
      id[row] = steps.id[step[row]];
      parent[row] = rowOf[context];
    }
  }
  for (let row = count - 1; row > 0; row--) {
    end[row] ||= row + 1;
    end[parent[row]] ||= end[row];
  }
  id[0] = -1;
  /** By metric, the row of each sample. @type {Int32Array[]} */
  const sampleRows = [];
  return { count, step, id, parent, end, rowOf, sampleRows };
}

/** @type {Tree[]} */
const trees = [];

/** @param {boolean} inlined */
export const treeOf = (inlined) => (trees[Number(inlined)] ??= layOutTree(inlined));

/** The first of the rising times from `low` on that is no less than `time`, or else `high`.
 * @type {(times: Float64Array, low: number, high: number, time: number) => number} */
function firstFrom(times, low, high, time) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (times[middle] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** @type {(tree: Tree, metric: number, threads: number[], range: Range | null) => Weights} */
export function weigh({ count, parent, rowOf, sampleRows }, metric, threads, range) {
  const { first, time, context, amount } = amountsOf(metric).samples;
  if (!sampleRows[metric]) {
    sampleRows[metric] = new Int32Array(context.length);
    for (let i = 0; i < context.length; i++) sampleRows[metric][i] = rowOf[context[i]];
  }
  const [rows, self] = [sampleRows[metric], new Float64Array(count)];
  for (const thread of threads) {
    const [start, end] = (range ?? [-Infinity, Infinity]).map((edge) =>
      firstFrom(time, first[thread], first[thread + 1], edge),
    );
    for (let i = start; i < end; i++) self[rows[i]] += amount[i];
  }
  const total = self.slice();
  for (let row = count - 1; row > 0; row--) total[parent[row]] += total[row];
  return { self, total };
}
