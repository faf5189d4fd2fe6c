// The one tooltip, and what it says of a box in a flame graph.
import { KIND_WORDS } from "./colours.js";
import { NATIVE, briefNameOf, changes, moduleOf, nameOf, profile } from "./data.js";
import { byId, counted, duration, faint, grouped, growth, html, percent } from "./dom.js";
import { framesIn, totalOf } from "./flame_layout.js";
import { TopDownFrame } from "./flame_tree.js";
import { cutsDiffer, verdictOf } from "./comparison.js";
import { view } from "./state.js";

const tooltip = byId("tooltip");

export function hideTooltip() {
  tooltip.hidden = true;
}

/** @type {(parts: (Node | string)[], x: number, y: number) => void} */
export function showTooltip(parts, x, y) {
  tooltip.replaceChildren(...parts);
  tooltip.hidden = false;
  tooltip.style.left = "0";
  const { offsetWidth, offsetHeight } = tooltip;
  tooltip.style.left = `${Math.max(4, Math.min(x + 14, innerWidth - offsetWidth - 8))}px`;
  tooltip.style.top = `${Math.max(4, y + 18 + offsetHeight > innerHeight ? y - offsetHeight - 10 : y + 18)}px`;
}

/** @type {(term: string, weight: number) => HTMLElement[]} */
function costTerm(term, weight) {
  const { unit, unit_ns: period } = profile.metrics[view.scope.metric];
  const time = period ? ` · ${duration(weight * period)}` : "";
  const detail = faint(` · ${grouped(Math.round(weight))} ${unit}${time}`);
  return [html("dt", {}, term), html("dd", {}, percent(weight, view.scope.total), detail)];
}

/** A function is "gone" only if it is nowhere, however this frame of it fared.
 * @param {import("./flame_tree.js").Frame} frame */
export function frameGrowth({ id, old, total }) {
  return (id in changes && verdictOf(id)) || growth(old, total - old);
}

/** @param {import("./flame_layout.js").Box} box */
function describeSmallFrames(box) {
  const frames = framesIn(box);
  return [
    html("h3", {}, counted(frames.length, "small frame")),
    html("p", { class: "faint" }, "Click to open them."),
    profile.comparison ? "" : html("dl", {}, ...costTerm("Total", totalOf(frames))),
  ];
}

/** @param {import("./flame_tree.js").Frame} frame */
function describeChange(frame) {
  const sides = ` · ${grouped(frame.old)} → ${grouped(frame.total - frame.old)} ${profile.metrics[view.scope.metric].unit}`;
  const warning =
    cutsDiffer() &&
    frame.parent &&
    "More stacks are cut on one side, so part of this cost may lie under [cut].";
  return [
    warning ? html("p", { class: "warning" }, warning) : "",
    html("p", {}, frameGrowth(frame), faint(sides)),
  ];
}

/** @param {import("./flame_layout.js").Box} box */
export function describeBox(box) {
  if (box.skipped !== undefined) return describeSmallFrames(box);
  const { frame } = box;
  const { id, kind, total } = frame;
  const [brief, whole] = id < 0 ? ["all", "all"] : [briefNameOf(id), nameOf(id)];
  const origin = id < 0 ? [] : [moduleOf(id), kind !== NATIVE && KIND_WORDS.get(kind)];
  const self = frame instanceof TopDownFrame ? costTerm("Self", total - totalOf(frame.children)) : [];
  return [
    html("h3", {}, brief),
    whole === brief ? "" : html("p", { class: "faint signature" }, whole),
    html("p", { class: "faint" }, origin.filter(Boolean).join(" · ")),
    ...(profile.comparison ? describeChange(frame) : [html("dl", {}, ...costTerm("Total", total), ...self)]),
  ];
}
