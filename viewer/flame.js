// Draws the flame graph on a canvas, and handles its mouse and keys.
import { changeColour, functionColour, palette } from "./colours.js";
import {
  CUT,
  INLINED,
  JIT,
  KERNEL,
  KINDS,
  NATIVE,
  TAIL,
  briefNameOf,
  labels,
  moduleOf,
  nameOf,
  profile,
} from "./data.js";
import { byId, duration, faint, fitted, grouped, growth, html, percent, swatch } from "./dom.js";
import { Frame, Layout } from "./flame_tree.js";
import { change, functionKey, onChange, state, view } from "./state.js";

const LEVEL_HEIGHT = 19;
const LEVELS_AHEAD = 100;

const KIND_WORDS = new Map([
  [NATIVE, "Native"],
  [INLINED, "Inlined"],
  [TAIL, "Tail caller"],
  [KERNEL, "Kernel"],
  [JIT, "JIT"],
  [CUT, "Cut stack"],
]);

const flamePort = byId("flame");
const canvas = /** @type {HTMLCanvasElement} */ (byId("canvas"));
const flamePen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
const tooltip = byId("tooltip");

let flameRoot = new Frame(null, -1, false);
let layout = new Layout(flameRoot, 0);
/** The frame under the mouse, or the one that the keys have reached. @type {Frame | null} */
let cursor = null;

/** @param {Frame} frame */
function frameColour(frame) {
  const [kind, id] = [labels.kind[frame.label], labels.id[frame.label]];
  if (view.matches?.[id]) return palette.match;
  if (profile.comparison) return changeColour(frame.old, frame.total - frame.old);
  return frame.parent ? functionColour(id, kind) : palette.marker;
}

/** @param {Frame} frame */
const frameName = (frame, naming = briefNameOf) => (frame.parent ? naming(labels.id[frame.label]) : "all");

/** @type {(box: import("./flame_tree.js").Box, y: number) => void} */
function drawBox({ frame, x, width }, y) {
  const id = frame ? labels.id[frame.label] : -1;
  const inner = width > 3 ? width - 1 : width - 0.4;
  const subdued = frame && (frame.depth < layout.zoomed.depth || (view.matches && !view.matches[id]));
  flamePen.globalAlpha = subdued ? 0.35 : 1;
  flamePen.fillStyle = frame ? frameColour(frame) : palette.line;
  flamePen.beginPath();
  if (width > 6) flamePen.roundRect(x, y, inner, LEVEL_HEIGHT - 1, 2.5);
  else flamePen.rect(x, y, inner, LEVEL_HEIGHT - 1);
  flamePen.fill();
  if (!frame) return;
  flamePen.globalAlpha = 1;
  if (frame === cursor || id === view.selected) {
    flamePen.strokeStyle = palette.ink;
    flamePen.lineWidth = frame === cursor || width < 6 ? 1 : 1.6;
    flamePen.beginPath();
    flamePen.roundRect(x + 0.7, y + 0.7, inner - 1.4, LEVEL_HEIGHT - 2.4, 2);
    flamePen.stroke();
  }
  if (width < 26) return;
  const [name, baseline] = [frameName(frame), y + LEVEL_HEIGHT - 6];
  flamePen.globalAlpha = subdued ? 0.7 : 1;
  flamePen.fillStyle = subdued ? palette.ink : palette["frame-ink"];
  flamePen.fillText(fitted(flamePen, name, width - 8), x + 4, baseline);
  const share = profile.comparison
    ? growth(frame.old, frame.total - frame.old)
    : percent(frame.total, flameRoot.total);
  const shareWidth = width > 100 ? flamePen.measureText(share).width : Infinity;
  if (shareWidth + 24 > width || flamePen.measureText(name).width + shareWidth + 24 > width) return;
  flamePen.globalAlpha *= 0.7;
  flamePen.fillText(share, x + width - shareWidth - 6, baseline);
}

function drawFlame() {
  const { clientWidth: width, clientHeight: height, scrollTop } = flamePort;
  const [first, last] = [
    Math.floor(scrollTop / LEVEL_HEIGHT),
    Math.ceil((scrollTop + height) / LEVEL_HEIGHT),
  ];
  layout.extendTo(last + LEVELS_AHEAD);
  byId("flame-extent").style.height = `${Math.max(height, layout.levels.length * LEVEL_HEIGHT)}px`;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  flamePen.scale(devicePixelRatio, devicePixelRatio);
  flamePen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  for (let depth = first; depth <= last && flameRoot.total; depth++)
    for (const box of layout.levels[depth] ?? []) drawBox(box, depth * LEVEL_HEIGHT - scrollTop);
}

function layOutFlame() {
  layout = new Layout(flameRoot.find(state.zoom), flamePort.clientWidth);
  byId("reset").hidden = !layout.zoomed.parent;
  drawFlame();
}

/** @param {Frame} frame */
function describeFrame(frame) {
  /** @type {(term: string, weight: number) => HTMLElement[]} */
  const cost = (term, weight) => {
    const time = profile.period_ns ? ` · ${duration(weight * profile.period_ns)}` : "";
    const detail = faint(` · ${grouped(weight)} ${profile.unit}${time}`);
    return [html("dt", {}, term), html("dd", {}, percent(weight, flameRoot.total), detail)];
  };
  const [kind, after] = [labels.kind[frame.label], frame.total - frame.old];
  const origin = frame.parent
    ? [moduleOf(labels.id[frame.label]), kind !== NATIVE && KIND_WORDS.get(kind)]
    : [];
  const self = frame.children.reduce((rest, child) => rest - child.total, frame.total);
  const figures = profile.comparison
    ? html(
        "p",
        {},
        growth(frame.old, after),
        faint(` · ${grouped(frame.old)} → ${grouped(after)} ${profile.unit}`),
      )
    : html("dl", {}, ...cost("Total", frame.total), ...(frame.inverted ? [] : cost("Self", self)));
  const name = html("h3", {}, frameName(frame));
  const whole = frameName(frame, nameOf);
  const full = whole === name.textContent ? "" : html("p", { class: "faint signature" }, whole);
  return [name, full, html("p", { class: "faint" }, origin.filter(Boolean).join(" · ")), figures];
}

/** @type {(frame: Frame | null, x?: number, y?: number) => void} */
function pointAt(frame, x = 0, y = 0) {
  if (frame !== cursor) {
    cursor = frame;
    tooltip.replaceChildren(...(frame ? describeFrame(frame) : []));
    canvas.style.cursor = frame ? "pointer" : "";
    drawFlame();
  }
  tooltip.hidden = !frame;
  const { offsetWidth, offsetHeight } = tooltip;
  tooltip.style.left = `${Math.max(4, Math.min(x + 14, innerWidth - offsetWidth - 8))}px`;
  tooltip.style.top = `${y + 18 + offsetHeight > innerHeight ? y - offsetHeight - 10 : y + 18}px`;
}

/** @param {MouseEvent} event */
function frameUnder({ offsetX, offsetY }) {
  const level = layout.levels[Math.floor((offsetY + flamePort.scrollTop) / LEVEL_HEIGHT)];
  return level?.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.frame ?? null;
}

/** @param {Frame} frame */
const frameKey = (frame) => (frame.parent ? functionKey(labels.id[frame.label]) : "");

/** @param {Frame} frame */
const zoomTo = (frame) => change({ zoom: frame.address, function: frameKey(frame) });

/** @param {KeyboardEvent} event */
function onFlameKey(event) {
  const from = cursor ?? layout.zoomed;
  const level = layout.levels[from.depth].filter(({ frame }) => frame);
  const place = level.findIndex(({ frame }) => frame === from);
  /** @type {Record<string, Frame | null | undefined>} */
  const targets = {
    ArrowLeft: level[place - 1]?.frame,
    ArrowRight: level[place + 1]?.frame,
    ArrowUp: from.parent,
    ArrowDown: layout.levels[from.depth + 1]?.find(({ frame }) => frame?.parent === from)?.frame,
    Enter: from,
  };
  if (!(event.key in targets)) return;
  event.preventDefault();
  const to = targets[event.key] ?? from;
  if (event.key === "Enter") zoomTo(to);
  else change({ function: frameKey(to) }, "passing");
  const y = to.depth * LEVEL_HEIGHT;
  flamePort.scrollTop = Math.min(y, Math.max(flamePort.scrollTop, y + LEVEL_HEIGHT - flamePort.clientHeight));
  const { left, top } = flamePort.getBoundingClientRect();
  const x = layout.levels[to.depth].find(({ frame }) => frame === to)?.x ?? 0;
  pointAt(to, left + x, top + y - flamePort.scrollTop + 6);
}

function drawLegend() {
  const present = new Set(labels.kind);
  const entries = profile.comparison
    ? [
        [changeColour(0, 1), "Grew"],
        [changeColour(1, 0), "Shrank"],
        ["", "Width is old and new together"],
      ]
    : [...KIND_WORDS]
        .filter(([kind]) => present.has(kind))
        .map(([kind, word]) => [palette[KINDS[kind]], word]);
  const items = entries.map(([colour, word]) => html("li", {}, colour ? swatch(colour) : "", word));
  byId("legend").replaceChildren(...(items.length > 1 ? items : []));
}

/** Scrolls to the selected function's widest frame, unless one of its frames is in sight. */
function revealFrames() {
  const found = layout.levels.flatMap((level) =>
    level.filter(({ frame }) => frame && labels.id[frame.label] === view.selected),
  );
  const tops = found.sort((a, b) => b.width - a.width).map(({ frame }) => (frame?.depth ?? 0) * LEVEL_HEIGHT);
  const { scrollTop, clientHeight } = flamePort;
  if (tops.length && !tops.some((top) => top >= scrollTop && top + LEVEL_HEIGHT <= scrollTop + clientHeight))
    flamePort.scrollTop = tops[0] - clientHeight / 2;
}

export function startFlame() {
  byId("estimated").hidden = !profile.estimated;
  byId("top-down").onclick = () => change({ inverted: "", zoom: "" });
  byId("inverted").onclick = () => change({ inverted: "1", zoom: "" });
  byId("reset").onclick = () => change({ zoom: "" });
  canvas.onmousemove = (event) => pointAt(frameUnder(event), event.clientX, event.clientY);
  canvas.onmouseleave = flamePort.onblur = () => pointAt(null);
  canvas.onclick = (event) => {
    const frame = frameUnder(event);
    if (frame) zoomTo(frame);
  };
  flamePort.onscroll = drawFlame;
  flamePort.onkeydown = onFlameKey;
  new ResizeObserver(() => {
    pointAt(null);
    layOutFlame();
  }).observe(flamePort);
  onChange((changed) => {
    byId("top-down").ariaPressed = String(!state.inverted);
    byId("inverted").ariaPressed = String(Boolean(state.inverted));
    if (changed("thread", "inverted")) flameRoot = Frame.root(view.scope.roots, Boolean(state.inverted));
    if (changed("theme")) drawLegend();
    if (changed("thread", "inverted", "zoom")) {
      pointAt(null);
      layOutFlame();
      const y = layout.zoomed.depth * LEVEL_HEIGHT;
      flamePort.scrollTop = y < flamePort.clientHeight / 2 ? 0 : y - 2 * LEVEL_HEIGHT;
    }
    if (changed("function") && !state.zoom && !cursor) revealFrames();
    if (changed("function", "search", "theme")) drawFlame();
  });
}
