// The call graph around one function: callers to its left, callees to its right.
import { functionColour } from "./colours.js";
import { briefNameOf, moduleOf, nameOf } from "./data.js";
import { byId, counted, fitted, grouped, html, percent, svg } from "./dom.js";
import { change, functionKey, view } from "./state.js";

/**
 * @typedef {import("./data.js").Arc} Arc
 * @typedef {{ids: number[], arcs: Arc[], omitted: number, outward: "caller" | "callee"}} Rank
 *   A column of functions, and the arcs between it and the column nearer the centre.
 */

const NODE_HEIGHT = 40;
const NODE_PITCH = 50;
const GRAPH_MARGIN = 14;
const LOOP_ROOM = 34;
const WIDE_GRAPH = 1200;
/** How many functions a column shows, by its distance from the centre. */
const RANK_LIMITS = [1, 100, 14];

const graphPort = byId("graph");
const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));

/** @type {(arcs: Arc[], nearer: number[], outward: Rank["outward"], limit: number) => Rank} */
function nextRank(arcs, nearer, outward, limit) {
  const inward = outward === "caller" ? "callee" : "caller";
  const places = new Map(nearer.map((id, place) => [id, place]));
  const all = arcs.filter((arc) => places.has(arc[inward]) && arc.caller !== arc.callee);
  const kept = all
    .slice(0, limit)
    .sort((a, b) => Number(places.get(a[inward])) - Number(places.get(b[inward])));
  return {
    ids: [...new Set(kept.map((arc) => arc[outward]))],
    arcs: kept,
    omitted: all.length - kept.length,
    outward,
  };
}

/** @param {Arc} arc */
function arcWords(arc) {
  const kind = arc.tail ? "tail call" : arc.inlined ? "inlined" : "";
  const calls = arc.calls === null ? "" : counted(arc.calls, kind || "call");
  return [arc.cost ? percent(arc.cost, view.scope.total) : "", arc.cycle ? "cycle" : "", calls || kind];
}

/** @type {(arc: Arc, ...parts: SVGElement[]) => SVGElement} */
function arcGroup(arc, ...parts) {
  const classes = /** @type {const} */ (["tail", "inlined", "cycle"]).filter((name) => arc[name]);
  const calls = arc.calls === null ? "" : `, ${grouped(arc.calls)} calls`;
  const title = svg(
    "title",
    {},
    `${nameOf(arc.caller)} → ${nameOf(arc.callee)}\ncost ${grouped(arc.cost)}${calls}`,
  );
  return svg("g", { class: ["arc", ...classes].join(" ") }, title, ...parts);
}

/**
 * Arcs at the centre share one trunk, with round corners.
 * @type {(from: number[], to: number[], trunk: number) => string}
 */
function elbow([x1, y1], [x2, y2], trunk) {
  const radius = Math.min(10, Math.abs(y2 - y1) / 2);
  const rise = Math.sign(y2 - y1) * radius;
  return `M${x1} ${y1}H${trunk - radius}q${radius} 0 ${radius} ${rise}V${y2 - rise}q0 ${rise} ${radius} ${rise}H${x2}`;
}

/** The arcs fan out near the centre, so each one's label lies at its outer end.
 * @type {(arc: Arc, from: number[], to: number[], rank: Rank, labelled: boolean) => SVGElement} */
function drawArc(arc, [x1, y1], [x2, y2], rank, labelled) {
  const toCallee = rank.outward === "callee";
  const bend = Math.min(44, (x2 - x1) / 3);
  const [start, end] = toCallee ? [x1, x1 + bend] : [x2 - 7 - bend, x2 - 7];
  const d = [arc.caller, arc.callee].includes(view.subject)
    ? elbow([x1, y1], [x2 - 7, y2], (start + end) / 2)
    : `M${x1} ${y1}H${start}C${start + bend * 0.6} ${y1} ${end - bend * 0.6} ${y2} ${end} ${y2}H${x2 - 7}`;
  const thickness = 1 + 3.5 * Math.sqrt(Math.min(1, arc.cost / (view.scope.inclusive[view.subject] || 1)));
  const [share, cycle, detail] = labelled ? arcWords(arc) : [];
  const at = toCallee ? { x: x2 - 11, "text-anchor": "end" } : { x: x1 + 7 };
  const y = toCallee ? y2 : y1;
  return arcGroup(
    arc,
    svg("path", { d, "stroke-width": thickness }),
    svg("path", { class: "head", d: `M${x2} ${y2}l-8 -4.5v9z` }),
    svg("text", { ...at, y: y - 6 }, [share, cycle].filter(Boolean).join(" ")),
    svg("text", { ...at, y: y + 14, class: "faint" }, detail ?? ""),
  );
}

/** @type {(arc: Arc, x: number, y: number) => SVGElement} */
function drawLoop(arc, x, y) {
  const [share, , detail] = arcWords(arc);
  return arcGroup(
    { ...arc, cycle: true },
    svg("path", { d: `M${x + 22} ${y}c0 -20 -44 -22 -44 -7`, "stroke-width": 1.5 }),
    svg("path", { class: "head", d: `M${x - 22} ${y}l-4.5 -8h9z` }),
    svg(
      "text",
      { x, y: y - 21, "text-anchor": "middle" },
      ["calls itself", share, detail].filter(Boolean).join(" · "),
    ),
  );
}

/** @type {(id: number, x: number, y: number, width: number, column: number) => SVGElement} */
function drawNode(id, x, y, width, column) {
  const { self, inclusive, total, cycle } = view.scope;
  const costs = `${percent(inclusive[id], total)} · self ${percent(self[id], total)}`;
  const node = svg(
    "g",
    {
      class: `node${column ? "" : " centre"}`,
      transform: `translate(${x} ${y})`,
      tabindex: -1,
      role: "button",
      "data-column": column,
    },
    svg("title", {}, `${nameOf(id)}\n${moduleOf(id)}`),
    svg("rect", { class: "box", width, height: NODE_HEIGHT, rx: 6 }),
    svg("rect", {
      x: 6,
      y: 7,
      width: 3,
      height: NODE_HEIGHT - 14,
      rx: 1.5,
      fill: functionColour(id),
    }),
    svg("text", { x: 15, y: 17 }, fitted(ruler, briefNameOf(id), width - 22)),
    svg("text", { x: 15, y: 32, class: "faint" }, costs),
    cycle[id]
      ? svg("text", { x: width - 16, y: 33, class: "loop" }, "↻", svg("title", {}, "In a cycle"))
      : "",
  );
  node.onclick = () => {
    change({ function: functionKey(id) });
    focusNode(0);
  };
  return node;
}

/** The columns, by their signed distance from the centre. @param {number} reach */
function findRanks(reach) {
  /** @type {Map<number, Rank>} */
  const ranks = new Map([[0, { ids: [view.subject], arcs: [], omitted: 0, outward: "callee" }]]);
  /** @type {Arc | undefined} */
  let loop;
  for (let distance = 1; distance <= reach; distance++) {
    const [left, right] = [1 - distance, distance - 1].map((column) => ranks.get(column)?.ids ?? []);
    const arcs = view.scope.arcsAround([...left, ...right]);
    loop ??= arcs.find(({ caller, callee }) => caller === view.subject && callee === caller);
    ranks.set(-distance, nextRank(arcs, left, "caller", RANK_LIMITS[distance]));
    ranks.set(distance, nextRank(arcs, right, "callee", RANK_LIMITS[distance]));
  }
  return { ranks, loop };
}

export function drawGraph() {
  if (view.subject < 0)
    return graphPort.replaceChildren(html("p", { class: "empty" }, "The profile is empty."));
  const [width, room] = [Math.max(graphPort.offsetWidth - 12, 600), graphPort.offsetHeight];
  const { ranks, loop } = findRanks(width > WIDE_GRAPH ? 2 : 1);
  const columnsShown = [...ranks.keys()]
    .filter((column) => ranks.get(column)?.ids.length)
    .sort((a, b) => a - b);
  const gap = view.scope.calls ? 128 : 112;
  const nodeWidth = Math.min(280, (width - 2 * GRAPH_MARGIN + gap) / columnsShown.length - gap);
  const left = (width - columnsShown.length * (nodeWidth + gap) + gap) / 2;
  ruler.font = `12px ${getComputedStyle(graphPort).fontFamily}`;
  /** @type {(column: number, id: number) => number[]} */
  const corner = (column, id) => {
    const ids = ranks.get(column)?.ids ?? [];
    const top = Math.max(column || !loop ? GRAPH_MARGIN : LOOP_ROOM, (room - ids.length * NODE_PITCH) / 2);
    return [
      left + columnsShown.indexOf(column) * (nodeWidth + gap),
      Math.round(top + ids.indexOf(id) * NODE_PITCH),
    ];
  };
  const arcLayer = svg("g");
  const picture = svg("svg", { width }, arcLayer);
  let height = 0;
  for (const [column, rank] of ranks) {
    const [from, to] = column < 0 ? [column, column + 1] : [column - 1, column];
    for (const arc of rank.arcs) {
      const [[x1, y1], [x2, y2]] = [corner(from, arc.caller), corner(to, arc.callee)];
      const first = rank.arcs.find((other) => other[rank.outward] === arc[rank.outward]) === arc;
      arcLayer.prepend(
        drawArc(arc, [x1 + nodeWidth, y1 + NODE_HEIGHT / 2], [x2, y2 + NODE_HEIGHT / 2], rank, first),
      );
    }
    for (const id of rank.ids) {
      const [x, y] = corner(column, id);
      picture.append(drawNode(id, x, y, nodeWidth, column));
      height = Math.max(height, y + NODE_PITCH + (rank.omitted ? GRAPH_MARGIN : 0));
      if (!column && loop) picture.append(drawLoop(loop, x + nodeWidth / 2, y));
      if (rank.omitted && id === rank.ids.at(-1))
        picture.append(
          svg(
            "text",
            { x: x + 15, y: y + NODE_PITCH + 6, class: "faint" },
            `and ${counted(rank.omitted, "smaller arc")}`,
          ),
        );
    }
  }
  picture.setAttribute("height", String(height));
  graphPort.replaceChildren(picture);
  graphPort.scrollTop = 0;
}

/** @type {(column: number) => SVGElement[]} */
const nodesIn = (column) => [
  .../** @type {NodeListOf<SVGElement>} */ (graphPort.querySelectorAll(`[data-column="${column}"]`)),
];

/** @type {(column: number, place?: number) => void} */
const focusNode = (column, place = 0) => nodesIn(column)[place]?.focus();

/** @param {KeyboardEvent} event */
graphPort.onkeydown = (event) => {
  const node = event.target instanceof SVGElement ? event.target : nodesIn(0)[0];
  const column = Number(node?.dataset.column);
  const place = nodesIn(column).indexOf(node);
  /** @type {Record<string, () => unknown>} */
  const actions = {
    ArrowLeft: () => focusNode(column - 1),
    ArrowRight: () => focusNode(column + 1),
    ArrowUp: () => focusNode(column, place - 1),
    ArrowDown: () => focusNode(column, place + 1),
    Enter: () => node?.dispatchEvent(new MouseEvent("click")),
  };
  if (!(event.key in actions)) return;
  event.preventDefault();
  actions[event.key]();
};
