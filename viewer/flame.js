// Draws a flame graph on a canvas, and handles its mouse and keys.
import { changeColour, functionColour, palette } from "./colours.js";
import { briefNameOf, profile } from "./data.js";
import { counted, freshPen, html, percent } from "./dom.js";
import { Layout, depthOf, framesIn, marksIn } from "./flame_layout.js";
import { Frame } from "./flame_tree.js";
import { fitted } from "./labels.js";
import { view } from "./state.js";
import { describeBox, frameGrowth, hideTooltip, showTooltip } from "./tooltip.js";

/**
 * @typedef {import("./flame_layout.js").Box} Box
 * @typedef {object} FlameActions What the reader asks for.
 * @property {(address: string, id: number) => void} zoom
 * @property {(id: number) => void} reach The keys have come to a frame of this function.
 */

const LEVEL_HEIGHT = 19;
const LEVELS_AHEAD = 30;
const [MARK_WIDTH, MARK_HEIGHT] = [2, 4];

/** @param {Frame} frame */
function frameColour({ id, kind, old, total }) {
  if (view.matches?.marks[id]) return palette.match;
  if (profile.comparison) return changeColour(old, total - old);
  return id < 0 ? palette.marker : functionColour(id, kind);
}

/** @type {(pen: CanvasRenderingContext2D, box: Box, y: number) => void} */
function labelBox(pen, box, y) {
  const { frame, x, width, skipped } = box;
  const baseline = y + LEVEL_HEIGHT - 6;
  if (skipped !== undefined) {
    const count = framesIn(box).length;
    const labels = [counted(count, "small frame"), `${count} more`, "…"];
    return pen.fillText(
      labels.find((text) => pen.measureText(text).width <= width - 8) ?? "",
      x + 4,
      baseline,
    );
  }
  const name = frame.id < 0 ? "all" : briefNameOf(frame.id);
  pen.fillText(fitted(pen, name, width - 8), x + 4, baseline);
  if (width < 100) return;
  const share = profile.comparison ? frameGrowth(frame) : percent(frame.total, view.scope.total);
  const shareWidth = pen.measureText(share).width;
  pen.globalAlpha *= 0.7;
  if (pen.measureText(name).width + shareWidth + 24 <= width)
    pen.fillText(share, x + width - shareWidth - 6, baseline);
}

export class FlameGraph {
  /** @param {HTMLElement} port @param {FlameActions} actions */
  constructor(port, actions) {
    this.port = port;
    this.actions = actions;
    this.canvas = /** @type {HTMLCanvasElement} */ (html("canvas"));
    this.extent = port.appendChild(html("div", {}, this.canvas));
    this.root = new Frame(view.scope, null, -1);
    this.address = "";
    this.layout = new Layout({ frame: this.root }, 0);
    /** The box under the mouse, or the one that the keys have reached. @type {Box | null} */
    this.cursor = null;
    /** Where the mouse is, unless the keys have moved the cursor since. @type {MouseEvent | null} */
    this.mouse = null;
    this.canvas.onmousemove = (event) => this.follow(event);
    this.canvas.onmouseleave = port.onblur = () => this.follow(null);
    this.canvas.onclick = (event) => this.open(this.boxAt(event));
    port.onscroll = () => this.redraw();
    port.onfocus = () => port.matches(":focus-visible") && this.goToSelection();
    port.onkeydown = (event) => this.onKey(event);
    port.addEventListener("extend", (event) => this.extendTo(/** @type {CustomEvent} */ (event).detail));
    new ResizeObserver(() => this.show(this.root, this.address)).observe(port);
  }

  /** Scrolls only if the zoom is new. @type {(root: Frame, address: string) => void} */
  show(root, address) {
    const moved = address !== this.address || !this.layout.width;
    const reached = !this.mouse && this.cursor;
    Object.assign(this, { root, address, cursor: null });
    if (!this.port.clientWidth) return;
    this.layout = new Layout(root.find(address), this.port.clientWidth);
    const y = this.layout.zoomed.depth * LEVEL_HEIGHT;
    const top = !moved ? this.port.scrollTop : y < this.port.clientHeight / 2 ? 0 : y - 2 * LEVEL_HEIGHT;
    this.extendTo(top);
    this.port.scrollTop = top;
    if (reached) hideTooltip();
    this.redraw();
  }

  /** Makes room to scroll so far. @param {number} top */
  extendTo(top) {
    const height = this.port.clientHeight;
    this.layout.extendTo((top + height) / LEVEL_HEIGHT + LEVELS_AHEAD);
    this.extent.style.height = `${Math.max(height, this.layout.levels.length * LEVEL_HEIGHT)}px`;
  }

  /** What is under a mouse that has not moved may have changed. */
  redraw() {
    if (!this.mouse || !this.follow(this.mouse)) this.draw();
  }

  draw() {
    const { clientWidth: width, clientHeight: height, scrollTop } = this.port;
    this.extendTo(scrollTop);
    const pen = freshPen(this.canvas, width, height);
    const [first, last] = [scrollTop, scrollTop + height - 1].map((y) => Math.floor(y / LEVEL_HEIGHT));
    for (let depth = first; depth <= last && this.root.total; depth++) {
      const [level, y] = [this.layout.levels[depth] ?? [], depth * LEVEL_HEIGHT - scrollTop];
      for (const box of level) this.drawBox(pen, box, y);
      for (const box of level) {
        if (box.skipped !== undefined) this.drawMarks(pen, box, y, LEVEL_HEIGHT - 1);
        else if (depth === last) this.drawMarks(pen, box, height - MARK_HEIGHT, MARK_HEIGHT);
      }
    }
  }

  /** Matches that are too narrow to draw, or lie below the window.
   * @type {(pen: CanvasRenderingContext2D, box: Box, y: number, height: number) => void} */
  drawMarks(pen, box, y, height) {
    Object.assign(pen, { globalAlpha: 1, fillStyle: palette.mark });
    for (const [x, width] of view.matches ? marksIn(box, view.matches) : [])
      pen.fillRect(
        Math.min(Math.round(x), this.layout.width - MARK_WIDTH),
        y,
        Math.max(width, MARK_WIDTH),
        height,
      );
  }

  /** @type {(pen: CanvasRenderingContext2D, box: Box, y: number) => void} */
  drawBox(pen, box, y) {
    const { frame, x, width } = box;
    if (width < 0.75) return;
    const isSmall = box.skipped !== undefined;
    const inner = width > 3 ? width - 1 : width - 0.4;
    const isAbove = frame.depth < this.layout.zoomed.depth + Number(this.layout.skipped !== undefined);
    const subdued = !isSmall && (isAbove || (view.matches && !view.matches.marks[frame.id]));
    pen.globalAlpha = subdued ? 0.35 : 1;
    pen.fillStyle = isSmall ? palette.line : frameColour(frame);
    pen.beginPath();
    if (width > 6) pen.roundRect(x, y, inner, LEVEL_HEIGHT - 1, 2.5);
    else pen.rect(x, y, inner, LEVEL_HEIGHT - 1);
    pen.fill();
    pen.globalAlpha = 1;
    if (box === this.cursor || (!isSmall && frame.id >= 0 && frame.id === view.selected)) {
      pen.strokeStyle = palette.ink;
      pen.lineWidth = box === this.cursor || width < 6 ? 1 : 1.6;
      pen.beginPath();
      pen.roundRect(x + 0.7, y + 0.7, inner - 1.4, LEVEL_HEIGHT - 2.4, 2);
      pen.stroke();
    }
    pen.globalAlpha = subdued || isSmall ? 0.7 : 1;
    pen.fillStyle = subdued || isSmall ? palette.ink : palette["frame-ink"];
    if (width >= 26) labelBox(pen, box, y);
  }

  /** @param {MouseEvent} event */
  boxAt({ clientX, clientY }) {
    const { left, top } = this.port.getBoundingClientRect();
    const level = this.layout.levels[Math.floor((clientY - top + this.port.scrollTop) / LEVEL_HEIGHT)];
    const across = clientX - left;
    return level?.find(({ x, width }) => across >= x && across < x + Math.max(width, MARK_WIDTH)) ?? null;
  }

  /** Puts the cursor under the mouse, and says whether that drew the graph. @param {MouseEvent | null} mouse */
  follow(mouse) {
    this.mouse = mouse;
    this.extendTo(this.port.scrollTop);
    return this.pointAt(mouse && this.boxAt(mouse), mouse?.clientX ?? 0, mouse?.clientY ?? 0);
  }

  /** @type {(box: Box | null, x: number, y: number) => boolean} */
  pointAt(box, x, y) {
    const moved = box !== this.cursor;
    this.cursor = box;
    this.canvas.style.cursor = box ? "pointer" : "";
    if (box) showTooltip(describeBox(box), x, y);
    else hideTooltip();
    if (moved) this.draw();
    return moved;
  }

  /** @param {Box | null} box */
  open(box) {
    if (box) this.actions.zoom(box.frame.address(box.skipped), box.frame.id);
  }

  /** @param {Box} box */
  moveTo(box) {
    const { port } = this;
    const y = depthOf(box) * LEVEL_HEIGHT;
    this.mouse = null;
    port.scrollTop = Math.min(y, Math.max(port.scrollTop, y + LEVEL_HEIGHT - port.clientHeight));
    const { left, top } = port.getBoundingClientRect();
    this.pointAt(box, left + box.x, top + y - port.scrollTop + 6);
  }

  /** The boxes of the selected function, at any depth. */
  selectedBoxes() {
    if (view.selected < 0) return [];
    if (!this.layout.boxesOf(view.selected).length)
      this.extendTo(this.root.widest(view.selected).depth * LEVEL_HEIGHT);
    return this.layout.boxesOf(view.selected);
  }

  /** Scrolls to the selected function's widest frame, unless one of its frames is in sight. */
  revealSelection() {
    const tops = this.selectedBoxes().map((box) => depthOf(box) * LEVEL_HEIGHT);
    const { scrollTop, clientHeight } = this.port;
    if (
      tops.length &&
      !tops.some((top) => top >= scrollTop && top + LEVEL_HEIGHT <= scrollTop + clientHeight)
    )
      this.port.scrollTop = tops[0] - clientHeight / 2;
  }

  /** Puts the cursor on the selected function, and zooms if none of its frames is drawn. */
  goToSelection() {
    const hidden = view.selected >= 0 && !this.selectedBoxes().length && this.root.widest(view.selected);
    if (hidden && hidden.id === view.selected) this.actions.zoom(hidden.address(), hidden.id);
    const [box] = this.selectedBoxes();
    if (box) this.moveTo(box);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { levels, zoomed } = this.layout;
    const from = this.cursor ?? this.selectedBoxes()[0] ?? levels[zoomed.depth][0];
    const depth = depthOf(from);
    const place = levels[depth].indexOf(from);
    /** @type {(level: Box[] | undefined) => Box | undefined} */
    const inLine = (level) =>
      level?.find(({ x, width }) => from.x < x + width - 1e-6 && x < from.x + from.width);
    /** @type {Record<string, Box | undefined>} */
    const targets = {
      ArrowLeft: levels[depth][place - 1],
      ArrowRight: levels[depth][place + 1],
      ArrowUp: inLine(levels[depth - 1]),
      ArrowDown: inLine(levels[depth + 1]),
      Enter: from,
    };
    if (!(event.key in targets)) return;
    event.preventDefault();
    this.mouse = null;
    if (event.key === "Enter") {
      this.open(from);
      return this.moveTo(this.layout.levels[depth]?.[0] ?? this.layout.levels[0][0]);
    }
    const to = targets[event.key] ?? from;
    this.moveTo(to);
    if (to.skipped === undefined) this.actions.reach(to.frame.id);
  }
}
