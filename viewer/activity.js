// What some threads did in each column of a timeline.
import { amountsOf, contexts, holderOf, locations, nameOf, profile } from "./data.js";

/**
 * @typedef {object} Span The samples that a track shows, and its columns.
 * @property {number} metric
 * @property {number[]} threads
 * @property {import("./tree.js").Range} axis
 * @property {number} count
 */

export const STATES = /** @type {const} */ (["running", "runnable", "waiting"]);

/** A function is rare if it has less than this share of the running, and takes a column over if it leads
 * the rest by half of the column, and by so many samples. */
const [RARE_SHARE, LEAST_LEAD] = [0.1, 5];

const stateOfLocation = Uint8Array.from({ length: locations.count }, (_, location) =>
  Math.max(0, ["", "[runnable]", "[waiting]"].indexOf(nameOf(holderOf(location)))),
);
const everWaits = stateOfLocation.some(Boolean);

/** The index in STATES of what a thread was doing, by its sample's context. @param {number} context */
export const stateAt = (context) => (everWaits ? stateOfLocation[contexts.location[context]] : 0);

/**
 * Adds each sample to the columns that `columnsOf` gives for its context, if any. For a metric of time they
 * hold a number of threads, and for any other an amount in each second. A sample is spread over its slot,
 * so that columns of any width are even.
 * @type {(span: Span, columnsOf: (context: number) => Float32Array | null) => void}
 */
function spread({ metric, threads, axis: [from, to], count }, columnsOf) {
  const { first, time, context, amount } = amountsOf(metric).samples;
  const perNanosecond = count / (to - from);
  const scale = (profile.metrics[metric].unit_ns || 1e9) / profile.slot_ns;
  for (const thread of threads)
    for (let i = first[thread]; i < first[thread + 1] && time[i] < to; i++) {
      const columns = time[i] < 0 ? null : columnsOf(context[i]);
      const start = (time[i] - from) * perNanosecond;
      const end = Math.min(start + profile.slot_ns * perNanosecond, count);
      for (let column = Math.max(0, Math.floor(start)); columns && column < end; column++)
        columns[column] += amount[i] * scale * (Math.min(end, column + 1) - Math.max(start, column));
    }
}

/** The columns of each state. @param {Span} span */
export function statesOf(span) {
  const columns = STATES.map(() => new Float32Array(span.count));
  spread(span, (context) => columns[stateAt(context)]);
  return columns;
}

/** The part whose contexts are chosen. @type {(span: Span, isChosen: (context: number) => unknown) => Float32Array} */
export function partOf(span, isChosen) {
  const columns = new Float32Array(span.count);
  spread(span, (context) => (isChosen(context) ? columns : null));
  return columns;
}

/**
 * The rare function that takes each column over, or -1. A thread that is always busy shows a stall in no
 * other way. Leaders are found by Boyer and Moore's vote.
 * @param {Span} span
 */
export function takeoversOf({ metric, threads, axis: [from, to], count }) {
  const { first, time, context, amount } = amountsOf(metric).samples;
  const [leader, lead, total] = [new Int32Array(count), new Float64Array(count), new Float64Array(count)];
  const self = new Float64Array(profile.functions.length);
  let [running, smallest] = [0, Infinity];
  for (const thread of threads)
    for (let i = first[thread]; i < first[thread + 1]; i++) {
      if (stateAt(context[i])) continue;
      const id = holderOf(contexts.location[context[i]]);
      self[id] += amount[i];
      running += amount[i];
      smallest = Math.min(smallest, amount[i]);
      if (time[i] < from || time[i] >= to) continue;
      const column = Math.floor(((time[i] - from) / (to - from)) * count);
      total[column] += amount[i];
      lead[column] += leader[column] === id ? amount[i] : -amount[i];
      if (lead[column] >= 0) continue;
      lead[column] = -lead[column];
      leader[column] = id;
    }
  return leader.map((id, column) =>
    lead[column] >= Math.max(total[column] / 2, LEAST_LEAD * smallest) && self[id] < RARE_SHARE * running
      ? id
      : -1,
  );
}

/** The most that ran or could have run at once. @param {Float32Array[]} states */
export const peakOf = ([running, runnable]) =>
  running.reduce((most, part, i) => Math.max(most, part + runnable[i]), 0);
