// Where a flame graph's frames are drawn.

/**
 * @typedef {import("./flame_tree.js").Frame} Frame
 * @typedef {object} Box
 * @property {Frame} frame
 * @property {number} x
 * @property {number} width
 * @property {number} [skipped] If it is set, the box stands for the children of `frame` after so many,
 *   which are too narrow to draw.
 * @property {number[][]} [marks] The x and width of the matches that it hides, once they are known.
 */

const NARROWEST = 1.5;
/** When small frames are opened, the first is at least this wide, and the last pixels hold what is left. */
const [OPENED_WIDTH, OVERFLOW_WIDTH] = [60, 120];

/** The frames that a box stands for. @param {{frame: Frame, skipped?: number}} box */
export const framesIn = ({ frame, skipped }) =>
  skipped === undefined ? [frame] : frame.children.slice(skipped);

/** @param {Frame[]} frames */
export const totalOf = (frames) => frames.reduce((sum, { total }) => sum + total, 0);

/** The boxes of each level, with one frame and its ancestors at the full width. */
export class Layout {
  /** @param {{frame: Frame, skipped?: number}} zoom @param {number} width */
  constructor({ frame: zoomed, skipped }, width) {
    this.zoomed = zoomed;
    this.skipped = skipped;
    this.width = width;
    const opened = framesIn({ frame: zoomed, skipped });
    const least = skipped === undefined ? 0 : OPENED_WIDTH / opened[0].total;
    this.scale = Math.max(width / (totalOf(opened) || 1), least);
    this.overflows = least * totalOf(opened) > width;
    this.complete = false;
    /** @type {Box[][]} */
    this.levels = zoomed.path.map((frame) => [{ frame, x: 0, width }]);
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
  boxesUnder({ frame, x, skipped }) {
    /** @type {Box[]} */
    const boxes = [];
    if (skipped !== undefined) return boxes;
    const { children } = frame;
    const overflows = this.overflows && frame === this.zoomed;
    let next = frame === this.zoomed ? (this.skipped ?? 0) : 0;
    for (; next < children.length; next++) {
      const width = children[next].total * this.scale;
      if (width < NARROWEST || (overflows && boxes.length && x + width > this.width - OVERFLOW_WIDTH)) break;
      boxes.push({ frame: children[next], x, width });
      x += width;
    }
    const width = Math.min(totalOf(children.slice(next)) * this.scale, this.width - x);
    return next < children.length ? [...boxes, { frame, x, width, skipped: next }] : boxes;
  }

  /** The boxes of a function's frames, the widest first. @param {number} id */
  boxesOf(id) {
    return this.levels
      .flatMap((level) => level.filter(({ frame, skipped }) => skipped === undefined && frame.id === id))
      .sort((a, b) => b.width - a.width);
  }
}

/** @param {Box} box */
export const depthOf = ({ frame, skipped }) => frame.depth + Number(skipped !== undefined);

/** Where there are matches in or under the frames of a box. @type {(box: Box, matches: import("./flame_tree.js").Matches) => number[][]} */
export function marksIn(box, matches) {
  if (box.marks) return box.marks;
  const hidden = box.skipped === undefined ? box.frame.children : framesIn(box);
  const scale = box.width / (box.skipped === undefined ? box.frame.total : totalOf(hidden));
  let x = box.x;
  return (box.marks = hidden.flatMap((frame) => {
    const mark = [x, frame.matched(matches) * scale];
    x += frame.total * scale;
    return mark[1] ? [mark] : [];
  }));
}
