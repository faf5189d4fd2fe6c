// The source lines of one function, with their costs.
import { briefNameOf, exactGraph, profile, spotsOf } from "./data.js";
import { byId, html, shareCell } from "./dom.js";
import { view } from "./state.js";

/** @typedef {Map<number, {self: number, inclusive: number}>} LineCosts */

const LINES_AROUND = 8;
const sourcePort = byId("source");

/** The subject's costs in the chosen threads, by file and line. The costliest file is first. */
function costsByFile() {
  /** @type {Map<number, LineCosts>} */
  const files = new Map();
  for (const { thread, file, line, self, inclusive } of spotsOf(view.subject)) {
    if (thread >= 0 && !view.scope.threads.has(thread)) continue;
    const lines = files.get(file) ?? new Map();
    const sum = lines.get(line) ?? { self: 0, inclusive: 0 };
    files.set(file, lines.set(line, { self: sum.self + self, inclusive: sum.inclusive + inclusive }));
  }
  return files;
}

/** @type {(file: number, costs: LineCosts, greatest: number) => HTMLElement} */
function drawFile(file, costs, greatest) {
  const { path, changed, lines } = profile.files[file];
  const numbers = new Set(costs.keys());
  for (const line of costs.keys())
    for (let near = line - LINES_AROUND; near <= line + LINES_AROUND; near++)
      if (near in lines) numbers.add(near);
  const body = html("tbody");
  const hasText = [...numbers].some((line) => line in lines);
  const notice = !hasText
    ? "This file's text is not in the page. truestack report --source DIR says where to find it."
    : changed && "This file was changed after the run, so its lines may have moved.";
  if (notice) body.append(html("tr", {}, html("td", { class: "notice", colspan: 4 }, notice)));
  const total = exactGraph ? profile.total : view.scope.total; // A call graph knows no threads.
  for (const line of [...numbers].sort((a, b) => a - b)) {
    const { self = 0, inclusive = 0 } = costs.get(line) ?? {};
    if (hasText && body.lastChild && !numbers.has(line - 1))
      body.append(html("tr", {}, html("td", { colspan: 3, class: "faint" }, "⋯")));
    const cells = [shareCell(self, total, greatest), shareCell(inclusive, total, greatest)];
    const text = [
      html("td", { class: "faint" }, String(line)),
      html("td", { class: "text" }, lines[line] ?? ""),
    ];
    body.append(html("tr", { class: inclusive === greatest ? "hottest" : undefined }, ...cells, ...text));
  }
  const headings = ["Self", "Inclusive", "Line"].map((title, i) =>
    html("th", { style: `width:${[66, 74, 56][i]}px` }, title),
  );
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, ...headings, html("th", { class: "name", title: path }, path))),
    body,
  );
}

export function drawSource() {
  const files = [...costsByFile()];
  if (!files.length) {
    const name = view.subject < 0 ? "this profile" : briefNameOf(view.subject);
    const advice =
      "Build with -g, or install the debug symbols, and run truestack report --sysroot / on the profile.";
    return sourcePort.replaceChildren(
      html("p", { class: "empty" }, `There are no source lines for ${name}. ${advice}`),
    );
  }
  const greatest = files
    .flatMap(([, costs]) => [...costs.values()])
    .reduce((most, { inclusive }) => Math.max(most, inclusive), 1);
  sourcePort.replaceChildren(...files.map(([file, costs]) => drawFile(file, costs, greatest)));
  const hottest = sourcePort.querySelector(".hottest")?.getBoundingClientRect().top ?? 0;
  sourcePort.scrollTop += hottest - sourcePort.getBoundingClientRect().top - sourcePort.clientHeight / 2;
}
