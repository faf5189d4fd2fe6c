// The flame graph's tree: the chosen threads' rows merged, top-down or inverted. A frame's children
// are worked out only when it is wide enough to be drawn, so the size of the profile hardly matters.
import { profile, rows, threadRows } from "./data.js";

const oldRoot = profile.comparison ? (threadRows.get(0) ?? -1) : -1;
const oldEnd = oldRoot < 0 ? -1 : rows.end[oldRoot];

export class Frame {
  /**
   * @param {Frame | null} parent
   * @param {number} label -1 at the root.
   * @param {boolean} inverted
   */
  constructor(parent, label, inverted) {
    this.parent = parent;
    this.label = label;
    this.inverted = inverted;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.total = 0;
    /** In a comparison, the old profile's part of the total. */
    this.old = 0;
    /** The rows that it merges. @type {number[]} */
    this.members = [];
    /** For each, the row that gives its weight: itself, or if inverted its stack's leaf. @type {number[]} */
    this.origins = inverted ? [] : this.members;
    /** @type {Frame[] | null} */
    this.known = null;
  }

  /** @type {(roots: number[], inverted: boolean) => Frame} */
  static root(roots, inverted) {
    const frame = new Frame(null, -1, inverted);
    for (const root of roots) {
      if (!inverted) frame.add(root, root);
      else for (let row = root + 1; row < rows.end[root]; row++) if (rows.self[row]) frame.add(row, row);
    }
    return frame;
  }

  /** @type {(member: number, origin: number) => void} */
  add(member, origin) {
    const weight = this.inverted ? rows.self[origin] : rows.total[origin];
    this.members.push(member);
    if (this.inverted) this.origins.push(origin);
    this.total += weight;
    if (origin >= oldRoot && origin < oldEnd) this.old += weight;
  }

  /** The widest first. @returns {Frame[]} */
  get children() {
    if (this.known) return this.known;
    /** @type {Map<number, Frame>} */
    const byLabel = new Map();
    /** @type {(member: number, origin: number) => void} */
    const add = (member, origin) => {
      const label = rows.label[member];
      let child = byLabel.get(label);
      if (!child) byLabel.set(label, (child = new Frame(this, label, this.inverted)));
      child.add(member, origin);
    };
    this.members.forEach((member, i) => {
      const caller = this.parent ? rows.parent[member] : member;
      if (!this.inverted)
        for (let row = member + 1; row < rows.end[member]; row = rows.end[row]) add(row, row);
      else if (rows.parent[caller] >= 0) add(caller, this.origins[i]);
    });
    return (this.known = [...byLabel.values()].sort((a, b) => b.total - a.total));
  }

  /** Short however deep the frame is: a row on its path, and its depth. */
  get address() {
    return this.parent ? `${this.origins[0]}.${this.depth}` : "";
  }

  /** The frame at an address, or as far along its path as this tree goes. @param {string} address */
  find(address) {
    const [origin, depth] = address.split(".").map(Number);
    const path = [];
    for (let row = origin; address && rows.parent[row] >= 0; row = rows.parent[row])
      path.push(rows.label[row]);
    /** @type {Frame} */
    let frame = this;
    for (const label of (this.inverted ? path : path.reverse()).slice(0, depth)) {
      const child = frame.children.find((candidate) => candidate.label === label);
      if (!child) break;
      frame = child;
    }
    return frame;
  }
}

/** A frame where it is drawn. With no frame, it stands for siblings that are too narrow to draw.
 * @typedef {{frame: Frame | null, x: number, width: number}} Box */

const NARROWEST = 1.5;

/** The boxes of each level, with one frame and its ancestors at the full width. */
export class Layout {
  /** @param {Frame} zoomed @param {number} width */
  constructor(zoomed, width) {
    this.zoomed = zoomed;
    this.scale = width / (zoomed.total || 1);
    this.complete = false;
    /** @type {Box[][]} */
    this.levels = [];
    for (let frame = /** @type {Frame | null} */ (zoomed); frame; frame = frame.parent)
      this.levels.push([{ frame, x: 0, width }]);
    this.levels.reverse();
  }

  /** @param {number} depth */
  extendTo(depth) {
    while (!this.complete && this.levels.length <= depth) {
      const level = this.levels[this.levels.length - 1].flatMap((box) => this.boxesUnder(box));
      if (level.length) this.levels.push(level);
      else this.complete = true;
    }
  }

  /** @param {Box} box */
  boxesUnder({ frame, x }) {
    /** @type {Box[]} */
    const boxes = [];
    let rest = 0;
    for (const child of frame?.children ?? []) {
      const width = child.total * this.scale;
      if (width < NARROWEST) {
        rest += width;
      } else {
        boxes.push({ frame: child, x, width });
        x += width;
      }
    }
    return rest < NARROWEST / 2 ? boxes : [...boxes, { frame: null, x, width: rest }];
  }
}
