// The trees that flame graphs show. A frame's children are worked out only when it is wide enough to be
// drawn, so the size of the profile hardly matters.
import { orderByFunction } from "./arcs.js";
import { KINDS, functionKinds, nameOf, profile, steps } from "./data.js";
import { functionKey, functionOfKey } from "./state.js";

/**
 * @typedef {import("./scope.js").Scope} Scope
 * @typedef {ReturnType<Scope["locate"]>} Matches
 */

const HASH_LENGTH = 5;

/** @type {string[]} */
const nameHashes = [];

/** @param {number} id */
function nameHash(id) {
  if (id in nameHashes) return nameHashes[id];
  let hash = 0x811c9dc5;
  for (const letter of nameOf(id)) hash = Math.imul(hash ^ letter.charCodeAt(0), 0x1000193);
  return (nameHashes[id] = ((hash >>> 0) % 36 ** HASH_LENGTH).toString(36).padStart(HASH_LENGTH, "0"));
}

export class Frame {
  /**
   * @param {Scope} scope
   * @param {Frame | null} parent
   * @param {number} id Its function, or -1 at a root that stands for all.
   */
  constructor(scope, parent, id, kind = functionKinds[id]) {
    this.scope = scope;
    this.parent = parent;
    this.id = id;
    this.kind = kind;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.total = 0;
    /** In a comparison, the old profile's part of the total. */
    this.old = 0;
    /** @type {Frame[] | null} */
    this.known = null;
  }

  /** @returns {Frame[]} */
  findChildren() {
    return [];
  }

  /** The weight of its stacks that have a match here or further on. @type {(matches: Matches) => number} */
  matched({ marks }) {
    return marks[this.id] * this.total;
  }

  /** The widest frame of a function at any depth, or this one if there is none. @type {(id: number) => Frame} */
  widest(id) {
    return this.children.find((child) => child.id === id) ?? this;
  }

  /** The widest first. @returns {Frame[]} */
  get children() {
    return (this.known ??= this.findChildren().sort((a, b) => b.total - a.total));
  }

  /** From the root to this one. */
  get path() {
    const frames = [];
    for (let frame = /** @type {Frame | null} */ (this); frame; frame = frame.parent) frames.push(frame);
    return frames.reverse();
  }

  /** Made of names alone, so that it means the same in another recording.
   * @param {number} [skipped] For its small children: how many wider ones there are. */
  address(skipped) {
    if (!this.parent && skipped === undefined) return "";
    const hashes = this.path.slice(1).map(({ id, kind }) => nameHash(id) + kind);
    return `${this.parent ? functionKey(this.id) : ""}*${skipped ?? ""}*${hashes.join("")}`;
  }

  /** The frame at an address. If its path is gone, the widest frame of its function.
   * @type {(address: string) => {frame: Frame, skipped?: number}} */
  find(address) {
    const [, key = address, skipped, path] = /^(.*)\*(\d*)\*(\w*)$/.exec(address) ?? [];
    const id = key ? functionOfKey(key) : this.id;
    /** @type {Frame | undefined} */
    let frame = this;
    for (const step of path?.match(new RegExp(`.{${HASH_LENGTH + 1}}`, "g")) ?? []) {
      /** @type {Frame[]} */
      const named = frame?.children.filter((child) => step.startsWith(nameHash(child.id))) ?? [];
      const alike = named.filter(({ kind }) => step.endsWith(String(kind)));
      frame = alike.find((child) => child.id === id) ?? alike[0] ?? named[0];
    }
    if (frame?.id !== id) return { frame: this.widest(id) };
    return skipped && Number(skipped) < frame.children.length
      ? { frame, skipped: Number(skipped) }
      : { frame };
  }
}

/** Callers above their callees. */
export class TopDownFrame extends Frame {
  /** The rows that it merges. @type {number[]} */
  members = [];

  /** @param {Scope} scope */
  static root(scope) {
    return new TopDownFrame(scope, null, -1).add(0);
  }

  /** @param {number} row */
  add(row) {
    this.members.push(row);
    this.total += this.scope.weights.total[row];
    this.old += this.scope.oldWeights?.total[row] ?? 0;
    return this;
  }

  findChildren() {
    const [{ id, step, end }, { total }] = [this.scope.tree, this.scope.weights];
    /** @type {Map<number, TopDownFrame>} */
    const children = new Map();
    for (const member of this.members)
      for (let row = member + 1; row < end[member]; row = end[row]) {
        if (!total[row]) continue;
        const kind = steps.kind[step[row]];
        const key = id[row] * KINDS.length + kind;
        let child = children.get(key);
        if (!child) children.set(key, (child = new TopDownFrame(this.scope, this, id[row], kind)));
        child.add(row);
      }
    return [...children.values()];
  }

  /** @param {Matches} matches */
  matched({ below }) {
    return this.members.reduce((sum, row) => sum + below[row], 0);
  }

  /** @param {number} subject */
  widest(subject) {
    const [{ id, step, parent }, { total }] = [this.scope.tree, this.scope.weights];
    const rows = [];
    const heaviest = this.scope.outermostRows(subject).sort((a, b) => total[b] - total[a])[0];
    for (let row = heaviest; row; row = parent[row]) rows.push(row);
    return rows.reduceRight(
      (frame, row) =>
        frame.children.find((child) => child.id === id[row] && child.kind === steps.kind[step[row]]) ?? frame,
      /** @type {Frame} */ (this),
    );
  }
}

/** Callees above their callers. A function is one frame, whether it was inlined or called. */
export class InvertedFrame extends Frame {
  /** The rows that it merges, and for each the row further down that gives its weight. */
  members = /** @type {number[]} */ ([]);
  origins = /** @type {number[]} */ ([]);
  /** Which weight of an origin counts. @type {"self" | "total"} */
  measure = "self";

  /** All stacks, from their leaves. @param {Scope} scope */
  static root(scope) {
    const frame = new InvertedFrame(scope, null, -1);
    const { self } = scope.weights;
    for (let row = 0; row < self.length; row++) if (self[row]) frame.add(row, row);
    return frame;
  }

  /** The stacks that hold a function, from its outermost frame in each. @type {(scope: Scope, id: number) => Frame} */
  static callers(scope, id) {
    const frame = new InvertedFrame(scope, null, id);
    frame.measure = "total";
    for (const row of scope.outermostRows(id)) frame.add(row, row);
    return frame;
  }

  /** @type {(member: number, origin: number) => void} */
  add(member, origin) {
    const { weights, oldWeights } = this.scope;
    this.members.push(member);
    this.origins.push(origin);
    this.total += weights[this.measure][origin];
    if (oldWeights) this.old += oldWeights[this.measure][origin];
  }

  findChildren() {
    const { id, step, parent } = this.scope.tree;
    /** @type {Map<number, InvertedFrame>} */
    const children = new Map();
    this.members.forEach((member, i) => {
      const row = this.id < 0 ? member : parent[member];
      if (!row) return;
      let child = children.get(id[row]);
      if (!child) {
        children.set(id[row], (child = new InvertedFrame(this.scope, this, id[row], steps.kind[step[row]])));
        child.measure = this.measure;
      }
      if (child.kind !== steps.kind[step[row]]) child.kind = functionKinds[child.id];
      child.add(row, this.origins[i]);
    });
    return [...children.values()];
  }

  /** @param {Matches} matches */
  matched({ above }) {
    const weights = this.scope.weights[this.measure];
    return this.members.reduce((sum, row, i) => sum + above[row] * weights[this.origins[i]], 0);
  }
}

/** Callers where there are no stacks. A frame is divided as the arcs into its function are. */
class ArcFrame extends Frame {
  /** @type {ReturnType<typeof orderByFunction> | undefined} */
  arcsInto;

  findChildren() {
    const { arcs, inclusive } = this.scope;
    const arcsInto = this.arcsInto ?? orderByFunction(arcs.callee);
    const passed = new Set(this.path.map(({ id }) => id));
    const into = [...arcsInto.order.subarray(arcsInto.first[this.id], arcsInto.first[this.id + 1])];
    const whole = Math.max(
      inclusive[this.id],
      into.reduce((sum, arc) => sum + arcs.cost[arc], 0),
    );
    return into
      .filter((arc) => arcs.cost[arc] && !passed.has(arcs.caller[arc]))
      .map((arc) =>
        Object.assign(new ArcFrame(this.scope, this, arcs.caller[arc]), {
          total: (this.total / whole) * arcs.cost[arc],
          arcsInto,
        }),
      );
  }
}

/** All the callers of a function. The root is as wide as its inclusive cost. @type {(scope: Scope, id: number) => Frame} */
export function callersOf(scope, id) {
  if (id < 0) return new Frame(scope, null, id);
  if (!scope.exact || !profile.estimated) return InvertedFrame.callers(scope, id);
  return Object.assign(new ArcFrame(scope, null, id), { total: scope.inclusive[id] });
}
