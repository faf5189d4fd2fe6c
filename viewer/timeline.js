// The timeline's axis, and the range that is dragged on it.
import { STATES } from "./activity.js";
import { palette } from "./colours.js";
import { amountsOf, briefNameOf, profile } from "./data.js";
import { actOnKey, byId, compact, duration, drawLegend, html } from "./dom.js";
import { change, onChange, parseRange, rangeText, state, view } from "./state.js";
import { everyone, groupOf } from "./threads.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { Tracks } from "./tracks.js";

/** @typedef {import("./tree.js").Range} Range */

const TICK_ROOM = 90;
/** In pixels: how near an edge of the range a drag moves that edge, and the shortest drag that is no click. */
const GRIP = 4;

const timelinePort = byId("timeline");
let tracks = new Tracks(view.scope.metric);

/** @returns {Range} */
function axisInView() {
  const end = amountsOf(view.scope.metric).samples.latest + profile.slot_ns;
  return parseRange(state.axis) ?? [0, Math.max(end, profile.duration_ns)];
}

/** The least of 1, 2, 5, 10 and so on that is no less than `time`. @param {number} time */
function roundStep(time) {
  const power = 10 ** Math.floor(Math.log10(Math.max(time, 1)));
  return power * ([1, 2, 5].find((factor) => factor * power >= time) ?? 10);
}

/** @param {number} time */
const seconds = (time) => `${rangeText([time])} s`;

/** How far across the axis a time is, from 0 to 1. @param {number} time */
const placeOf = (time) =>
  Math.max(0, Math.min(1, (time - tracks.axis[0]) / (tracks.axis[1] - tracks.axis[0])));

/** The time under the mouse, as a round number. @param {MouseEvent} event */
function timeAt({ clientX }) {
  const [[from, to], { left, width }] = [tracks.axis, byId("ticks").getBoundingClientRect()];
  const step = roundStep((to - from) / width / 2);
  const time = from + Math.max(0, Math.min(1, (clientX - left) / width)) * (to - from);
  return (clientX >= left + width ? Math.ceil : Math.round)(time / step) * step;
}

function drawRange() {
  const { range } = view.scope;
  byId("range").hidden = byId("clear-range").hidden = !range;
  byId("zoom-axis").hidden = !range || state.time === state.axis;
  byId("whole-axis").hidden = !state.axis;
  byId("range-text").textContent = range
    ? `${seconds(range[0])} – ${seconds(range[1])} · ${duration(range[1] - range[0])}`
    : "Drag to choose a range";
  const [from, to] = (range ?? []).map(placeOf);
  if (range) byId("range").style.cssText = `--from:${100 * from}%;--to:${100 * to}%`;
}

function drawStateLegend() {
  const { states, takeovers } = tracks.activity(everyone);
  const entries = [
    ...STATES.filter((_, i) => states[i].some(Boolean)).map((name) => [
      name,
      name[0].toUpperCase() + name.slice(1),
    ]),
    ...(takeovers.some((id) => id >= 0) ? [["takeover", "Mostly in one rare function"]] : []),
  ];
  drawLegend(
    byId("states"),
    entries.map(([name, words]) => [palette[name], words]),
  );
}

function drawTimeline() {
  if (!timelinePort.offsetWidth) return;
  tracks.measure(axisInView(), byId("ticks").clientWidth);
  const [from, to] = tracks.axis;
  const step = roundStep(((to - from) * TICK_ROOM) / tracks.width);
  const ticks = [];
  for (let time = Math.ceil(from / step) * step; time < to; time += step)
    ticks.push(html("span", { style: `left:${100 * placeOf(time)}%` }, seconds(time)));
  byId("ticks").replaceChildren(...ticks);
  tracks.draw();
  drawStateLegend();
  drawRange();
}

/** @param {MouseEvent} event */
function describeMoment(event) {
  const key = event.target instanceof HTMLElement ? event.target.dataset.track : undefined;
  if (key === undefined) return hideTooltip();
  const [group, time] = [groupOf(key), timeAt(event)];
  const { states, takeovers } = tracks.activity(group);
  const column = Math.min(takeovers.length - 1, Math.floor(placeOf(time) * takeovers.length));
  const figures = states.flatMap(({ [column]: level }, i) => {
    if (!level) return [];
    const [term, text] = tracks.isTime
      ? [
          STATES[i],
          group.threads.length > 1
            ? `${level.toFixed(1)} threads`
            : `${Math.min(100, Math.round(100 * level))}%`,
        ]
      : [profile.metrics[tracks.metric].unit, `${compact(Math.round(level))} a second`];
    return [html("dt", {}, term), html("dd", {}, text)];
  });
  if (takeovers[column] >= 0)
    figures.push(html("dt", {}, "mostly in"), html("dd", {}, briefNameOf(takeovers[column])));
  const command = html("p", { class: "faint signature" }, group.command);
  const heading = html("h3", {}, `${group.label} at ${seconds(time)}`);
  showTooltip([heading, command, html("dl", {}, ...figures)], event.clientX, event.clientY);
}

export const isDragging = () => Boolean(timelinePort.onpointerup);

/** @param {PointerEvent} down */
function dragRange(down) {
  const { left, width } = byId("ticks").getBoundingClientRect();
  if (down.button || down.clientX < left || down.clientX > left + width) return;
  const edges = view.scope.range ?? [];
  const gripped = edges.findIndex((edge) => Math.abs(left + placeOf(edge) * width - down.clientX) <= GRIP);
  const anchor = gripped < 0 ? timeAt(down) : edges[1 - gripped];
  /** @param {PointerEvent} event */
  const rangeTo = (event) => {
    const isClick = gripped < 0 && Math.abs(event.clientX - down.clientX) < GRIP;
    return isClick || anchor === timeAt(event)
      ? ""
      : rangeText([anchor, timeAt(event)].sort((a, b) => a - b));
  };
  hideTooltip();
  timelinePort.setPointerCapture(down.pointerId);
  timelinePort.onpointermove = (event) => change({ time: rangeTo(event) }, "preview");
  const endDrag = () => Object.assign(timelinePort, { onpointermove: describeMoment, onpointerup: null });
  timelinePort.onpointerup = (event) => {
    endDrag();
    change({ time: rangeTo(event) });
  };
  timelinePort.onpointercancel = () => {
    endDrag();
    change({});
  };
}

/** Moves the range by a step, or only its end. @type {(direction: number, endOnly: boolean) => void} */
function nudgeRange(direction, endOnly) {
  const [start, end] = tracks.axis;
  const step = roundStep((end - start) / 50);
  const [from, to] = view.scope.range ?? [start, start + 2 * step];
  const shift = view.scope.range ? Math.max(direction * Math.min(step, to - from), -from) : 0;
  const range = endOnly ? [from, to + direction * step] : [from + shift, to + shift];
  if (range[0] < range[1] && range[0] < end) change({ time: rangeText(range) }, "passing");
}

export function startTimeline() {
  byId("clear-range").onclick = () => change({ time: "" });
  byId("zoom-axis").onclick = () => change({ axis: state.time });
  byId("whole-axis").onclick = () => change({ axis: "" });
  Object.assign(timelinePort, {
    onpointerdown: dragRange,
    onpointermove: describeMoment,
    onpointerleave: hideTooltip,
  });
  timelinePort.onscroll = () => {
    hideTooltip();
    tracks.draw();
  };
  timelinePort.onkeydown = (event) =>
    actOnKey(event, {
      ArrowLeft: () => nudgeRange(-1, event.shiftKey),
      ArrowRight: () => nudgeRange(1, event.shiftKey),
    });
  new ResizeObserver(drawTimeline).observe(timelinePort);
  onChange((changed) => {
    byId("timeline-pane").hidden = amountsOf(view.scope.metric).samples.latest < 0;
    if (tracks.metric !== view.scope.metric) tracks = new Tracks(view.scope.metric);
    if (
      changed("metric", "thread", "axis", "search", "theme", "full") ||
      (changed("matches") && !changed("time"))
    )
      drawTimeline();
    else if (changed("time")) drawRange();
  });
}
