// One function's source lines, with their costs.
import { companion, companionAdvice } from "./companion.js";
import { profile, steps } from "./data.js";
import { html, shareCell } from "./dom.js";
import { lineKey } from "./spots.js";
import { view } from "./state.js";

/** @typedef {import("./spots.js").Spot} Spot */

const LINES_AROUND = 8;

/** @param {string} text */
export const noticeOf = (text) => (text ? html("p", { class: "notice" }, text) : "");

/** @type {(titles: [title: string, width?: number][]) => HTMLElement} */
export const costHeadings = (titles) =>
  html(
    "thead",
    {},
    html(
      "tr",
      {},
      ...[["Self", 60], ["Inclusive", 68], ...titles].map(([title, width]) =>
        html("th", width ? { style: `width:${width}px` } : { class: "name", title }, String(title)),
      ),
    ),
  );

/** @type {(costs: {self: number, inclusive: number} | undefined, greatest: number) => HTMLElement[]} */
export const costCells = (costs, greatest) =>
  [costs?.self, costs?.inclusive].map((cost) => shareCell(cost ?? 0, view.scope.total, greatest));

/** @param {{inclusive: number}[]} costs */
export const greatestOf = (costs) => costs.reduce((most, { inclusive }) => Math.max(most, inclusive), 1);

/** @type {(file: number, spots: Spot[], greatest: number) => (Node | string)[]} */
function drawFile(file, spots, greatest) {
  const { changed = false, lines = {} } = companion?.files[file] ?? {};
  const costs = new Map(spots.map((spot) => [steps.line[spot.step], spot]));
  const numbers = new Set(costs.keys());
  for (const line of costs.keys())
    for (let near = line - LINES_AROUND; near <= line + LINES_AROUND; near++)
      if (near in lines) numbers.add(near);
  const hasText = [...numbers].some((line) => line in lines);
  const body = html("tbody");
  for (const line of [...numbers].sort((a, b) => a - b)) {
    if (hasText && body.lastChild && !numbers.has(line - 1))
      body.append(html("tr", {}, html("td", { colspan: 3, class: "faint" }, "⋯")));
    const text = [
      html("td", { class: "faint" }, String(line)),
      html("td", { class: "text" }, lines[line] ?? ""),
    ];
    const marks = {
      class: costs.get(line)?.inclusive === greatest ? "hottest" : undefined,
      "data-line": lineKey(file, line),
    };
    body.append(html("tr", marks, ...costCells(costs.get(line), greatest), ...text));
  }
  const unread = companion
    ? "This file was not read. truestack report --source DIR says where to find it."
    : "";
  const moved = changed ? "This file was changed after the run, so its lines may have moved." : "";
  return [
    noticeOf(hasText ? moved : unread),
    html("table", {}, costHeadings([["Line", 52], [profile.files[file]]]), body),
  ];
}

/** The costliest file is first. @param {Spot[]} spots */
export function drawLines(spots) {
  const files = new Set(
    [...spots].sort((a, b) => b.inclusive - a.inclusive).map(({ step }) => steps.file[step]),
  );
  const tables = [...files].flatMap((file) =>
    drawFile(
      file,
      spots.filter(({ step }) => steps.file[step] === file),
      greatestOf(spots),
    ),
  );
  return [noticeOf(companionAdvice()), ...tables];
}
