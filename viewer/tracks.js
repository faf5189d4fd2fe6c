// The timeline's tracks: one for all threads, and under it those of programs, processes and threads.
import { STATES, partOf, peakOf, stateAt, statesOf, takeoversOf } from "./activity.js";
import { palette } from "./colours.js";
import { amountsOf, profile } from "./data.js";
import { byId, compact, freshPen, html } from "./dom.js";
import { change, state, view } from "./state.js";
import { briefArguments, everyone, rankedGroups } from "./threads.js";

/** @typedef {import("./threads.js").Group} Group */

const [TRACK_HEIGHT, OVERALL_HEIGHT] = [18, 34];
const COLUMN_WIDTH = 2;
/** Groups start open, level by level, while there are no more tracks than this. */
const OPEN_TRACKS = 16;
/** A sample's time is only near the truth, so a column may hold a little more than it could. */
const PEAK_NOISE = 0.3;

export class Tracks {
  /** @param {number} metric */
  constructor(metric) {
    const { context } = amountsOf(metric).samples;
    this.metric = metric;
    this.isTime = profile.metrics[metric].unit_ns > 0;
    this.all = rankedGroups(metric, (sample) => STATES[stateAt(context[sample])] === "running");
    this.open = new Set([everyone]);
    for (const level of [0, 1])
      if (this.all.filter(({ depth }) => depth <= level + 1).length <= OPEN_TRACKS)
        for (const { group, depth } of this.all) if (depth === level) this.open.add(group);
    /** @type {import("./tree.js").Range} */
    this.axis = [0, 1];
    this.width = 0;
    /** @type {Map<Group, {states: Float32Array[], takeovers: Int32Array}>} */
    this.activities = new Map();
  }

  /** @type {(axis: import("./tree.js").Range, width: number) => void} */
  measure(axis, width) {
    if (width !== this.width || String(axis) !== String(this.axis)) this.activities.clear();
    Object.assign(this, { axis, width });
  }

  /** @param {Group} group */
  spanOf({ threads }) {
    return {
      metric: this.metric,
      threads,
      axis: this.axis,
      count: Math.max(1, Math.floor(this.width / COLUMN_WIDTH)),
    };
  }

  /** @param {Group} group */
  activity(group) {
    const span = this.spanOf(group);
    const known = this.activities.get(group) ?? { states: statesOf(span), takeovers: takeoversOf(span) };
    this.activities.set(group, known);
    return known;
  }

  /** The part of a track whose stacks match the search. @param {Group} group */
  matched(group) {
    const [above, { rowOf }] = [view.matches?.above, view.scope.tree];
    return above ? partOf(this.spanOf(group), (context) => above[rowOf[context]]) : [];
  }

  /** What the full height of a track stands for. @param {Group} group */
  scaleOf(group) {
    if (!this.isTime) return peakOf(this.activity(everyone).states) || 1;
    const peak = peakOf(this.activity(group).states);
    if (group === everyone && peak > 0 && peak < 1) return Math.ceil(20 * peak) / 20;
    return Math.max(1, Math.min(group.threads.length, Math.ceil(peak - PEAK_NOISE)));
  }

  /** @param {Group} group */
  describeScale(group) {
    const scale = this.scaleOf(group);
    if (!this.isTime) return group === everyone ? `up to ${compact(scale)} a second` : "";
    return scale < 1
      ? `up to ${Math.round(100 * scale)}% of a CPU`
      : scale > 1
        ? `up to ${scale} at once`
        : "";
  }

  /** @type {(group: Group, height: number) => HTMLElement} */
  plot(group, height) {
    const canvas = /** @type {HTMLCanvasElement} */ (html("canvas", { "data-track": group.key }));
    const pen = freshPen(canvas, this.width, height);
    const [{ states, takeovers }, matched] = [this.activity(group), this.matched(group)];
    const [running, runnable, waiting] = states;
    const [step, unit] = [this.width / running.length, (height - 2) / this.scaleOf(group)];
    /** @type {(colour: string, level: (column: number) => number) => void} */
    const fill = (colour, level) => {
      pen.fillStyle = colour;
      running.forEach((_, i) => {
        const tall = level(i) && Math.max(1, Math.min(height - 2, level(i) * unit));
        const x = Math.round(i * step);
        if (tall) pen.fillRect(x, height - 1 - tall, Math.round((i + 1) * step) - x, tall);
      });
    };
    fill(palette.waiting, (i) => waiting[i] && Infinity);
    fill(palette.runnable, (i) => runnable[i] && running[i] + runnable[i]);
    fill(palette.running, (i) => running[i]);
    fill(palette.takeover, (i) => (takeovers[i] < 0 ? 0 : running[i]));
    fill(palette.mark, (i) => matched[i]);
    return canvas;
  }

  /** @type {(group: Group, depth: number, height: number) => HTMLElement} */
  track(group, depth, height) {
    const isChosen = group === view.scope.group;
    const title = [group.label, group.command].filter(Boolean).join("\n");
    const name = html("button", { class: "label", title, "aria-pressed": isChosen }, group.label);
    name.append(html("span", { class: "faint" }, briefArguments(group) || this.describeScale(group)));
    name.onclick = () => change({ thread: state.thread === group.key ? "" : group.key });
    const isOpen = this.open.has(group);
    const twisty = html("button", {
      class: "twisty",
      "aria-expanded": isOpen,
      "aria-label": `Parts of ${group.label}`,
    });
    twisty.onclick = () => {
      if (!this.open.delete(group)) this.open.add(group);
      this.draw();
    };
    const head = html(
      "div",
      { style: `padding-left:${depth * 12}px` },
      group.parts.length ? twisty : "",
      name,
    );
    return html("div", { class: "track", style: `height:${height}px` }, head, this.plot(group, height));
  }

  /** Those that are under no closed group. */
  shown() {
    let closedAt = this.open.has(everyone) ? Infinity : -1;
    return this.all.filter(({ group, depth }) => {
      if (depth > closedAt) return false;
      closedAt = this.open.has(group) ? Infinity : depth;
      return true;
    });
  }

  /** Only the tracks in sight are elements. */
  draw() {
    const [port, list, shown] = [byId("timeline"), byId("tracks"), this.shown()];
    const focused = port.contains(document.activeElement) && document.activeElement !== port;
    byId("overall").replaceChildren(this.track(everyone, 0, OVERALL_HEIGHT));
    list.style.height = `${shown.length * TRACK_HEIGHT}px`;
    const first = Math.floor(port.scrollTop / TRACK_HEIGHT);
    const inSight = shown.slice(first, first + Math.ceil(port.clientHeight / TRACK_HEIGHT));
    list.style.paddingTop = `${first * TRACK_HEIGHT}px`;
    list.replaceChildren(...inSight.map(({ group, depth }) => this.track(group, depth + 1, TRACK_HEIGHT)));
    if (focused) port.focus();
  }
}
