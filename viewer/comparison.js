// What a comparison says of a function, and of its two sides, as the text of `diff` does.
import { changes, profile } from "./data.js";

/** Where the shares of whole stacks are this far apart, inclusive costs cannot be compared. */
const WHOLE_TOLERANCE = 0.01;

/** "new" or "gone" if the function is in only one of the profiles, and otherwise "". @type {(id: number) => string} */
export function verdictOf(id) {
  const { old: before, new: after } = changes[id];
  return !before.inclusive && !before.calls ? "new" : !after.inclusive && !after.calls ? "gone" : "";
}

/** The weight of each side's whole stacks, and its total. Empty if neither is known.
 * @returns {[whole: number | null, total: number][]} */
export function wholeOfSides() {
  const sides = profile.comparison;
  if (!sides || (sides.old_whole ?? sides.new_whole) === null) return [];
  return [
    [sides.old_whole, sides.old_total],
    [sides.new_whole, sides.new_total],
  ];
}

export function cutsDiffer() {
  const [before = 1, after = 1] = wholeOfSides().map(([whole, total]) => (whole ?? total) / total);
  return Math.abs(before - after) >= WHOLE_TOLERANCE;
}
