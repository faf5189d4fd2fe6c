// The call graph around one function: callers to its left, callees to its right.
import { functionColour } from "./colours.js";
import { briefNameOf, moduleOf, nameOf } from "./data.js";
import { actOnKey, byId, compact, counted, grouped, html, percent, svg } from "./dom.js";
import { distinctLabels, ruler } from "./labels.js";
import { change, functionKey, view } from "./state.js";

/**
 * @typedef {import("./scope.js").Arc} Arc
 * @typedef {{ids: number[], arcs: Arc[], omitted: number, outward: "caller" | "callee"}} Rank
 *   A column of functions, and the arcs between it and the column nearer the centre.
 */

const NODE_HEIGHT = 40;
const NODE_PITCH = 50;
const GRAPH_MARGIN = 14;
const LOOP_ROOM = 34;
const WIDE_GRAPH = 1200;
const [NARROWEST_NODE, WIDEST_NODE] = [150, 320];
/** Between columns, besides the widest label. */
const TRUNK_ROOM = 46;
/** How many functions a column shows, by its distance from the centre. */
const RANK_LIMITS = [1, 100, 14];

const graphPort = byId("graph");

/** The function that it was last scrolled for. */
let centred = -1;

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

/** Several arcs that share a line, as one. @type {(arcs: Arc[]) => Arc} */
const sumOf = (arcs) =>
  arcs.reduce((sum, arc) => ({
    ...sum,
    cost: sum.cost + arc.cost,
    calls: sum.calls === null ? null : sum.calls + Number(arc.calls),
    tailCalls: sum.tailCalls + arc.tailCalls,
    plain: sum.plain || arc.plain,
    tail: sum.tail || arc.tail,
    inlined: sum.inlined || arc.inlined,
    cycle: sum.cycle || arc.cycle,
  }));

/** @param {Arc} arc */
function callWords({ calls, tailCalls, plain, tail, inlined }) {
  const kinds = [tail && "tail call", inlined && "inlined"].filter(Boolean);
  if (calls === null)
    return `${kinds.length && Number(plain) + kinds.length > 1 ? "partly " : ""}${kinds.join(", ")}`;
  if (tailCalls && tailCalls < calls) return `${counted(calls, "call")}, ${compact(tailCalls)} tail`;
  return counted(calls, tailCalls ? "tail call" : "call");
}

/** Above its line and below. @param {Arc} arc */
const arcWords = (arc) => [
  [arc.cost && percent(arc.cost, view.scope.total), arc.cycle && "cycle"].filter(Boolean).join(" "),
  callWords(arc),
];

/** The arcs fan out near the centre, so one label at each outer function has their sum. @type {(rank: Rank, id: number) => string[]} */
const wordsAt = (rank, id) => arcWords(sumOf(rank.arcs.filter((arc) => arc[rank.outward] === id)));

/** @type {(arc: Arc, ...parts: SVGElement[]) => SVGElement} */
function arcGroup(arc, ...parts) {
  const { caller, callee, cost, calls, tailCalls, plain, tail, inlined, cycle } = arc;
  const classes = ["arc", tail && !plain && !inlined && "tail", inlined && "inlined", cycle && "cycle"];
  const counts = [
    `cost ${grouped(cost)}`,
    calls !== null && `${grouped(calls)} calls`,
    tailCalls && `${grouped(tailCalls)} of them tail calls`,
  ];
  const title = svg(
    "title",
    {},
    `${nameOf(caller)} → ${nameOf(callee)}\n${counts.filter(Boolean).join(", ")}`,
  );
  return svg("g", { class: classes.filter(Boolean).join(" ") }, title, ...parts);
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

/** @type {(arc: Arc, from: number[], to: number[], rank: Rank, labelled: boolean) => SVGElement} */
function drawArc(arc, [x1, y1], [x2, y2], rank, labelled) {
  const toCallee = rank.outward === "callee";
  const bend = Math.min(44, (x2 - x1) / 3);
  const [start, end] = toCallee ? [x1, x1 + bend] : [x2 - 7 - bend, x2 - 7];
  const d = [arc.caller, arc.callee].includes(view.subject)
    ? elbow([x1, y1], [x2 - 7, y2], (start + end) / 2)
    : `M${x1} ${y1}H${start}C${start + bend * 0.6} ${y1} ${end - bend * 0.6} ${y2} ${end} ${y2}H${x2 - 7}`;
  const thickness = 1 + 3.5 * Math.sqrt(Math.min(1, arc.cost / (view.scope.inclusive[view.subject] || 1)));
  const [share = "", detail = ""] = labelled ? wordsAt(rank, arc[rank.outward]) : [];
  const at = toCallee ? { x: x2 - 11, "text-anchor": "end" } : { x: x1 + 7 };
  const y = toCallee ? y2 : y1;
  return arcGroup(
    arc,
    svg("path", { d, "stroke-width": thickness }),
    svg("path", { class: "head", d: `M${x2} ${y2}l-8 -4.5v9z` }),
    svg("text", { ...at, y: y - 6 }, share),
    svg("text", { ...at, y: y + 14, class: "faint" }, detail),
  );
}

/** @type {(arc: Arc, x: number, y: number) => SVGElement} */
function drawLoop(arc, x, y) {
  const [share, detail] = arcWords({ ...arc, cycle: false });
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

/** @type {(id: number, label: string, corner: number[], width: number, column: number) => SVGElement} */
function drawNode(id, label, [x, y], width, column) {
  const { self, inclusive, total, arcs } = view.scope;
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
    svg("text", { x: 15, y: 17 }, label),
    svg("text", { x: 15, y: 32, class: "faint" }, costs),
    arcs.cycle[id]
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

/** Where the pane is too narrow for the boxes and labels, it scrolls. @param {Rank[]} ranks @param {number} count @param {number} across */
function measureColumns(ranks, count, across) {
  const words = ranks.flatMap((rank) =>
    rank.arcs.length ? rank.ids.flatMap((id) => wordsAt(rank, id)) : [],
  );
  const gap = Math.round(
    TRUNK_ROOM + (Math.max(40, ...words.map((text) => ruler.measureText(text).width)) * 11) / 12,
  );
  const nodeWidth = Math.max(
    NARROWEST_NODE,
    Math.min(WIDEST_NODE, (across - 2 * GRAPH_MARGIN + gap) / count - gap),
  );
  const needed = count * (nodeWidth + gap) - gap;
  const width = Math.max(across, needed + 2 * GRAPH_MARGIN);
  return { width, left: (width - needed) / 2, gap, nodeWidth };
}

export function drawGraph() {
  if (view.subject < 0)
    return graphPort.replaceChildren(html("p", { class: "empty" }, "There is no cost here."));
  const [across, room] = [graphPort.offsetWidth - 12, graphPort.offsetHeight - 12];
  const { ranks, loop } = findRanks(across > WIDE_GRAPH ? 2 : 1);
  const columnsShown = [...ranks.keys()]
    .filter((column) => ranks.get(column)?.ids.length)
    .sort((a, b) => a - b);
  const { width, left, gap, nodeWidth } = measureColumns([...ranks.values()], columnsShown.length, across);
  const ids = [...new Set([...ranks.values()].flatMap((rank) => rank.ids))];
  const labels = distinctLabels(
    ruler,
    ids.map((id) => ({ brief: briefNameOf(id), whole: nameOf(id) })),
    nodeWidth - 22,
  );
  /** @type {(column: number, id: number) => number[]} */
  const corner = (column, id) => {
    const peers = ranks.get(column)?.ids ?? [];
    const top = Math.max(column || !loop ? GRAPH_MARGIN : LOOP_ROOM, (room - peers.length * NODE_PITCH) / 2);
    return [
      left + columnsShown.indexOf(column) * (nodeWidth + gap),
      Math.round(top + peers.indexOf(id) * NODE_PITCH),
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
      picture.append(drawNode(id, labels[ids.indexOf(id)], [x, y], nodeWidth, column));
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
  if (centred !== view.subject) graphPort.scrollTo(corner(0, view.subject)[0] + (nodeWidth - across) / 2, 0);
  centred = view.subject;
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
  actOnKey(event, {
    ArrowLeft: () => focusNode(column - 1),
    ArrowRight: () => focusNode(column + 1),
    ArrowUp: () => focusNode(column, place - 1),
    ArrowDown: () => focusNode(column, place + 1),
    Enter: () => node?.dispatchEvent(new MouseEvent("click")),
  });
};
