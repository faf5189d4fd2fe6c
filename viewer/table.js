// The sortable table of functions. Only the rows in sight are elements.
import { functionColour } from "./colours.js";
import { verdictOf } from "./comparison.js";
import { briefNameOf, changes, moduleOf, nameOf, profile } from "./data.js";
import { actOnKey, byId, compact, faint, grouped, growth, html, shareCell, signed, swatch } from "./dom.js";
import { fitted, ruler } from "./labels.js";
import { change, functionKey, onChange, state, view } from "./state.js";

/**
 * @typedef {object} Column
 * @property {string} key
 * @property {string} title
 * @property {(id: number) => number | string} value What it sorts by.
 * @property {(id: number) => HTMLElement} cell
 * @property {number} [width]
 * @property {string} [style] A class for its heading.
 */

const ROW_HEIGHT = 24;
const [NAME_PADDING, SWATCH_WIDTH] = [22, 16];
const tablePort = byId("table");

/** The functions that are listed, in order. @type {number[]} */
let listed = [];
let nameWidth = 0;

/** @type {Column} */
const nameColumn = {
  key: "name",
  title: "Function",
  style: "name",
  value: nameOf,
  cell: (id) => {
    const mark = profile.comparison ? "" : swatch(functionColour(id));
    return html(
      "td",
      { class: "name", title: `${nameOf(id)}\n${moduleOf(id)}` },
      mark,
      fitted(ruler, briefNameOf(id), nameWidth - (mark ? SWATCH_WIDTH : 0)),
      faint(moduleOf(id)),
    );
  },
};

/** A share, and in the full window its count. @type {(key: string, title: string, costs: Float64Array, full: number) => Column[]} */
function costColumns(key, title, costs, full) {
  /** @param {number} id */
  const value = (id) => costs[id];
  /** @param {number} id */
  const count = (id) => html("td", { class: "wide-only faint" }, costs[id] ? grouped(costs[id]) : "");
  return [
    { key, title, value, style: "cost", cell: (id) => shareCell(costs[id], view.scope.total, full) },
    {
      key: `${key}-count`,
      title: profile.metrics[view.scope.metric].unit,
      value,
      width: 130,
      style: "wide-only",
      cell: count,
    },
  ];
}

/** @type {(key: string, title: string, value: Column["value"], text: (id: number) => string) => Column} */
const changeColumn = (key, title, value, text) => ({
  key,
  title,
  value,
  style: "change",
  cell: (id) => html("td", { class: Number(value(id)) > 0 ? "grew" : "shrank" }, value(id) ? text(id) : ""),
});

/** @returns {Column[]} */
function comparisonColumns() {
  /** @type {(key: "self" | "inclusive", id: number) => number} */
  const difference = (key, id) => changes[id].new[key] - changes[id].old[key];
  /** @type {(key: "self" | "inclusive", title: string) => Column} */
  const column = (key, title) =>
    changeColumn(
      key,
      title,
      (id) => difference(key, id),
      (id) => signed(difference(key, id)),
    );
  /** @type {(side: "old" | "new", title: string) => Column} */
  const selfColumn = (side, title) => ({
    key: side,
    title,
    width: 92,
    style: "roomy-only",
    value: (id) => changes[id][side].self,
    cell: (id) =>
      html(
        "td",
        { class: "roomy-only", title: grouped(changes[id][side].self) },
        compact(changes[id][side].self),
      ),
  });
  /** What only calls others has no self cost to grow, but may still be new or gone. @param {number} id */
  const ratio = (id) =>
    ({ new: Infinity, gone: -Infinity })[verdictOf(id)] ??
    (changes[id].old.self && difference("self", id) / changes[id].old.self);
  const relative = changeColumn(
    "growth",
    "Growth",
    ratio,
    (id) => verdictOf(id) || growth(changes[id].old.self, changes[id].new.self),
  );
  const sides = [selfColumn("old", "Old self"), selfColumn("new", "New self")];
  return [
    nameColumn,
    ...sides,
    { ...column("self", "Change"), value: (id) => Math.abs(difference("self", id)) },
    { ...relative, width: 80 },
    column("inclusive", "Inclusive"),
  ];
}

/** @returns {Column[]} */
function columns() {
  if (profile.comparison) return comparisonColumns();
  const { self, inclusive, calls, hottest, total } = view.scope;
  const all = [
    nameColumn,
    ...costColumns("self", "Self", self, self[hottest]),
    ...costColumns("inclusive", "Inclusive", inclusive, total),
  ];
  if (!calls) return all;
  /** @param {number} id */
  const cell = (id) =>
    html("td", { title: grouped(calls[id]) }, state.full ? grouped(calls[id]) : compact(calls[id]));
  return [
    ...all,
    { key: "calls", title: "Calls", width: state.full ? 130 : 76, value: (id) => calls[id], cell },
  ];
}

function sortTable() {
  const all = columns();
  const reversed = state.sort.startsWith("-");
  const sorted = all.find(({ key }) => key === (state.sort.slice(Number(reversed)) || "self")) ?? all[1];
  const rising = reversed !== (sorted === nameColumn);
  const present = profile.comparison ? Object.keys(changes).map(Number) : view.scope.functions;
  const values = present
    .filter((id) => !view.matches || view.matches.marks[id])
    .map((id) => ({ id, value: sorted.value(id) }));
  const { inclusive } = view.scope;
  values.sort((a, b) =>
    a.value === b.value ? inclusive[b.id] - inclusive[a.id] : a.value < b.value === rising ? -1 : 1,
  );
  listed = values.map(({ id }) => id);
  byId("table-count").textContent =
    (view.matches ? `${grouped(listed.length)} of ` : "") + grouped(present.length);
  const headings = all.map(({ key, title, width, style }) => {
    const button = html("button", { id: `sort-${key}` }, title);
    button.onclick = () => {
      change({ sort: key === sorted.key && !reversed ? `-${key}` : key });
      byId(button.id).focus();
    };
    const order = key === sorted.key ? (rising ? "ascending" : "descending") : undefined;
    return html("th", { class: style, style: width && `width:${width}px`, "aria-sort": order }, button);
  });
  byId("table-head").replaceChildren(html("tr", {}, ...headings));
}

function drawTable() {
  nameWidth = (byId("sort-name")?.parentElement?.offsetWidth ?? 0) - NAME_PADDING;
  const all = columns();
  const first = Math.min(listed.length, Math.floor(tablePort.scrollTop / ROW_HEIGHT));
  const end = Math.min(listed.length, first + Math.ceil(tablePort.clientHeight / ROW_HEIGHT) + 1);
  /** @param {number} count */
  const spacer = (count) => html("tr", { style: `height:${count * ROW_HEIGHT}px`, "aria-hidden": true });
  const shown = listed.slice(first, end).map((id) => {
    const row = html("tr", { "aria-selected": id === view.selected }, ...all.map(({ cell }) => cell(id)));
    row.onclick = () => change({ function: functionKey(id) });
    return row;
  });
  byId("table-body").replaceChildren(spacer(first), ...shown, spacer(listed.length - end));
}

function revealSelection() {
  const y = listed.indexOf(view.selected) * ROW_HEIGHT;
  const room = tablePort.clientHeight - byId("table-head").offsetHeight - ROW_HEIGHT;
  const nearest = Math.min(y, Math.max(tablePort.scrollTop, y - room));
  const isFar = Math.abs(nearest - tablePort.scrollTop) > room;
  if (y >= 0) tablePort.scrollTop = isFar ? y - Math.floor(room / 2 / ROW_HEIGHT) * ROW_HEIGHT : nearest;
}

/** Selects the function so many rows on. @type {(rows: number, wrap?: boolean) => void} */
export function stepTable(count, wrap = false) {
  const to = listed.indexOf(view.selected) + count;
  const id = listed[wrap ? to % listed.length : Math.max(0, Math.min(listed.length - 1, to))];
  if (id !== undefined) change({ function: functionKey(id) }, "passing");
}

export function startTable() {
  tablePort.onscroll = drawTable;
  const page = () => Math.floor(tablePort.clientHeight / ROW_HEIGHT) - 1;
  tablePort.onkeydown = (event) =>
    actOnKey(event, {
      ArrowDown: () => stepTable(1),
      ArrowUp: () => stepTable(-1),
      PageDown: () => stepTable(page()),
      PageUp: () => stepTable(-page()),
      End: () => stepTable(Infinity),
      Home: () => stepTable(-Infinity),
    });
  new ResizeObserver(drawTable).observe(tablePort);
  onChange((changed) => {
    const isNew = changed("scope", "matches", "sort", "full");
    if (isNew) {
      sortTable();
      if (changed("matches", "sort")) tablePort.scrollTop = 0;
      drawTable();
    }
    if (changed("function", "sort", "full", "search")) revealSelection();
    if (isNew || changed("function", "theme")) drawTable();
  });
}
