// How much some threads ran, waited for a CPU and slept, in each column of a timeline.
import { amountsOf, contexts, holderOf, locations, nameOf, profile } from "./data.js";

export const STATES = /** @type {const} */ (["running", "runnable", "waiting"]);

const stateOfLocation = Uint8Array.from({ length: locations.count }, (_, location) =>
  Math.max(0, ["", "[runnable]", "[waiting]"].indexOf(nameOf(holderOf(location)))),
);
const everWaits = stateOfLocation.some(Boolean);

/** The index in STATES of what a thread was doing, by its sample's context. @param {number} context */
export const stateAt = (context) => (everWaits ? stateOfLocation[contexts.location[context]] : 0);

/**
 * A list of columns for each state. For a metric of time they hold a number of threads, and for any other
 * an amount in each second. A sample is spread over its slot, so that columns of any width are even.
 * @type {(metric: number, threads: number[], axis: import("./tree.js").Range, count: number) => Float32Array[]}
 */
export function activityOf(metric, threads, [from, to], count) {
  const { first, time, context, amount } = amountsOf(metric).samples;
  const columns = STATES.map(() => new Float32Array(count));
  const perNanosecond = count / (to - from);
  const span = profile.slot_ns * perNanosecond;
  const scale = (profile.metrics[metric].unit_ns || 1e9) / profile.slot_ns;
  for (const thread of threads)
    for (let i = first[thread]; i < first[thread + 1] && time[i] < to; i++) {
      if (time[i] < 0) continue;
      const ofState = columns[stateAt(context[i])];
      const start = (time[i] - from) * perNanosecond;
      const end = Math.min(start + span, count);
      for (let column = Math.max(0, Math.floor(start)); column < end; column++)
        ofState[column] += amount[i] * scale * (Math.min(end, column + 1) - Math.max(start, column));
    }
  return columns;
}

/** The most that ran or could have run at once. @param {Float32Array[]} activity */
export const peakOf = ([running, runnable]) =>
  running.reduce((most, part, i) => Math.max(most, part + runnable[i]), 0);
