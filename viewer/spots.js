// Costs inside one function, by line or by address. These are the rules of src/profile/spots.c.
import { TAIL, callGraph, holderOf, locations, steps } from "./data.js";

/**
 * @typedef {import("./scope.js").Scope} Scope
 * @typedef {{step: number, self: number, inclusive: number, openUntil: number}} Spot `step` is one of its own.
 * @typedef {(step: number) => Spot | undefined} SpotFinder
 */

/** @param {number} step */
export const addressAt = (step) => locations.address[steps.location[step]];

/** @type {(scope: Scope, subject: number, spotAt: SpotFinder) => void} */
function addStacks({ tree: { count, id, step, end }, weights: { self, total } }, subject, spotAt) {
  for (let row = 1; row < count; row = total[row] ? row + 1 : end[row]) {
    if (id[row] !== subject || !total[row]) continue;
    // Where in a tail caller it jumped is not known.
    const spot = locations.kind[steps.location[step[row]]] !== TAIL && spotAt(step[row]);
    if (!spot) continue;
    spot.self += self[row];
    if (row < spot.openUntil) continue;
    spot.openUntil = end[row];
    spot.inclusive += total[row];
  }
}

/** @type {(scope: Scope, subject: number, spotAt: SpotFinder) => void} */
function addCallGraph({ exact, inclusive }, subject, spotAt) {
  if (!callGraph || !exact) return;
  /** @type {(location: number, self: number, called: number) => void} */
  const add = (location, self, called) => {
    const spot = self + called > 0 && holderOf(location) === subject && spotAt(locations.firstStep[location]);
    if (!spot) return;
    spot.self += self;
    spot.inclusive = Math.min(inclusive[subject], spot.inclusive + self + called);
  };
  const { costs, arcs } = callGraph;
  costs.location.forEach((location, i) => add(location, exact.owners[costs.owner[i]] * exact.costs[i], 0));
  arcs.site.forEach((site, i) => {
    if (holderOf(arcs.target[i]) !== subject) add(site, 0, exact.owners[arcs.owner[i]] * exact.arcs[i]);
  });
}

/** @type {(scope: Scope, subject: number, keyOf: (step: number) => number) => Spot[]} */
function spotsBy(scope, subject, keyOf) {
  /** @type {Map<number, Spot>} */
  const spots = new Map();
  (scope.exact ? addCallGraph : addStacks)(scope, subject, (step) => {
    const key = keyOf(step);
    if (key && !spots.has(key)) spots.set(key, { step, self: 0, inclusive: 0, openUntil: 0 });
    return spots.get(key);
  });
  return [...spots.values()];
}

/** One number for a file and a line. @type {(file: number, line: number) => number} */
export const lineKey = (file, line) => line && file * 2 ** 32 + line;

/** @param {number} step */
export const lineKeyAt = (step) => lineKey(steps.file[step], steps.line[step]);

/** @type {(scope: Scope, subject: number) => Spot[]} */
export const lineSpots = (scope, subject) => spotsBy(scope, subject, lineKeyAt);

/** In the order of their addresses. @type {(scope: Scope, subject: number) => Spot[]} */
export const addressSpots = (scope, subject) =>
  spotsBy(scope, subject, addressAt).sort((a, b) => addressAt(a.step) - addressAt(b.step));

/** How often each jump of a function was reached and taken, by its address. @type {(scope: Scope, subject: number) => Map<number, number[]>} */
export function jumpCounts({ exact }, subject) {
  const counts = new Map();
  if (!callGraph || !exact) return counts;
  const { owner, site, executed, taken } = callGraph.jumps;
  site.forEach((location, i) => {
    if (holderOf(location) !== subject || !exact.owners[owner[i]]) return;
    const [before, takenBefore] = counts.get(locations.address[location]) ?? [0, 0];
    counts.set(locations.address[location], [before + executed[i], takenBefore + taken[i]]);
  });
  return counts;
}
