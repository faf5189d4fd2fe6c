// The header's controls, the panes and the keys that work everywhere.
import { readPalette } from "./colours.js";
import { briefNameOf, moduleOf, profile } from "./data.js";
import { byId, html, percent, svg } from "./dom.js";
import { startFlame } from "./flame.js";
import { drawGraph } from "./graph.js";
import { drawOverview, drawSummary } from "./overview.js";
import { drawSource } from "./source.js";
import { change, onChange, readAddress, state, view } from "./state.js";
import { startTable, stepTable } from "./table.js";

/** @type {Record<string, () => void>} */
const TABS = { graph: drawGraph, source: drawSource, overview: drawOverview };
const PANES = ["flame", "table", "detail"];

const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
const threadBox = /** @type {HTMLSelectElement} */ (byId("thread"));
const keysDialog = /** @type {HTMLDialogElement} */ (byId("keys"));
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

const currentTab = () =>
  profile.comparison ? "overview" : Object.hasOwn(TABS, state.tab) ? state.tab : "graph";
const isDark = () => (state.theme ? state.theme === "dark" : prefersDark.matches);
const switchTheme = () => change({ theme: isDark() ? "light" : "dark" }, "passing");

function applyTheme() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  readPalette();
}

function listThreads() {
  /** @type {Map<number, import("./data.js").Thread[]>} */
  const processes = new Map();
  for (const thread of [...profile.threads].sort((a, b) => b.total - a.total)) {
    if (!processes.has(thread.pid)) processes.set(thread.pid, []);
    processes.get(thread.pid)?.push(thread);
  }
  /** @type {(value: string, text: string, total: number) => HTMLElement} */
  const option = (value, text, total) =>
    html("option", { value }, `${text} · ${percent(total, profile.total)}`);
  threadBox.append(html("option", { value: "" }, `All ${profile.threads.length} threads`));
  for (const [pid, threads] of processes) {
    const name = `${threads[0].process || "process"} ${pid}`;
    const group = threadBox.appendChild(html("optgroup", { label: name }));
    if (processes.size > 1 && threads.length > 1)
      group.append(
        option(
          `p${pid}`,
          `All of ${name}`,
          threads.reduce((sum, { total }) => sum + total, 0),
        ),
      );
    for (const thread of threads)
      group.append(option(`t${thread.id}`, `${thread.name || "thread"} ${thread.tid}`, thread.total));
  }
  threadBox.hidden = profile.threads.length < 2 || Boolean(profile.comparison);
  threadBox.onchange = () => change({ thread: threadBox.value });
}

function drawDetail() {
  const current = currentTab();
  for (const tab of Object.keys(TABS)) {
    byId(tab).hidden = tab !== current;
    Object.assign(byId(`${tab}-tab`), {
      ariaSelected: String(tab === current),
      hidden: tab !== current && Boolean(profile.comparison),
    });
  }
  const subject =
    current === "overview" || view.subject < 0 ? [] : [briefNameOf(view.subject), moduleOf(view.subject)];
  byId("subject").textContent = subject.filter(Boolean).join(" · ");
  if (byId(current).offsetWidth) TABS[current]();
}

function drawMatches() {
  const { matches, scope } = view;
  const share = matches && percent(scope.weightThrough(matches), scope.total);
  const guess = profile.estimated ? "≈" : "";
  byId("matched").textContent = !matches ? "" : matches.includes(1) ? `${guess}${share} matched` : "no match";
  searchBox.value = state.search;
}

function arrangePanes() {
  byId("main").toggleAttribute("data-full", PANES.includes(state.full));
  for (const pane of PANES) {
    const full = pane === state.full;
    const d = full
      ? "M14 7H9V2M14 2L9 7M2 9h5v5M2 14l5-5"
      : "M9.5 2H14v4.5M14 2L9.5 6.5M6.5 14H2V9.5M2 14l4.5-4.5";
    byId(`${pane}-pane`).classList.toggle("full", full);
    byId(`${pane}-pane`)
      .querySelector(".enlarge")
      ?.replaceChildren(svg("svg", { viewBox: "0 0 16 16" }, svg("path", { d })));
  }
}

/** @param {string} pane */
const toggleFull = (pane) => change({ full: state.full ? "" : pane });

/** Shows a view, and gives it the keys. @param {string} id */
function goTo(id) {
  const isTab = id in TABS;
  change({ tab: isTab ? id : state.tab, full: state.full && (isTab ? "detail" : id) });
  byId(id).focus();
}

function leaveInnermost() {
  const key = /** @type {const} */ (["full", "zoom", "search", "function"]).find((name) => state[name]);
  if (key) change({ [key]: "" });
}

/** @type {Record<string, () => unknown>} */
const SHORTCUTS = {
  "/": () => (searchBox.focus(), searchBox.select()),
  "?": () => keysDialog.showModal(),
  Escape: leaveInnermost,
  i: () => change({ inverted: state.inverted ? "" : "1", zoom: "" }),
  t: switchTheme,
  f: () => toggleFull(PANES.find((pane) => byId(`${pane}-pane`).contains(document.activeElement)) ?? "flame"),
  ...Object.fromEntries(["flame", "table", ...Object.keys(TABS)].map((id, i) => [i + 1, () => goTo(id)])),
};

function startControls() {
  document.onkeydown = (event) => {
    const typing = event.target === searchBox || event.target === threadBox || keysDialog.open;
    if (typing || event.ctrlKey || event.metaKey || event.altKey || !(event.key in SHORTCUTS)) return;
    event.preventDefault();
    SHORTCUTS[event.key]();
  };
  searchBox.oninput = () => change({ search: searchBox.value }, "passing");
  searchBox.onkeydown = ({ key }) => {
    if (key === "Enter") stepTable(1, true);
    if (key !== "Escape") return;
    change({ search: "" }, "passing");
    byId("flame").focus();
  };
  byId("theme").onclick = switchTheme;
  byId("help").onclick = SHORTCUTS["?"];
  byId("quality").onclick = byId("caveats").onclick = () => goTo("overview");
  for (const tab of Object.keys(TABS)) byId(`${tab}-tab`).onclick = () => change({ tab });
  for (const pane of PANES)
    byId(`${pane}-pane`)
      .querySelector(".enlarge")
      ?.addEventListener("click", () => toggleFull(pane));
  const divider = byId("divider");
  divider.onpointerdown = ({ pointerId }) => divider.setPointerCapture(pointerId);
  divider.onpointermove = ({ pointerId, clientY }) => {
    const { top, height } = byId("main").getBoundingClientRect();
    if (divider.hasPointerCapture(pointerId))
      byId("main").style.setProperty("--above", `${(100 * (clientY - top)) / height}%`);
  };
}

byId("main").classList.toggle("comparison", Boolean(profile.comparison));
onChange((changed) => {
  if (changed("theme")) applyTheme();
  if (changed("full")) arrangePanes();
  if (changed("thread")) drawSummary();
  if (changed("thread", "search")) drawMatches();
  if (changed("thread", "function", "tab", "theme")) drawDetail();
  threadBox.value = state.thread;
});
if (profile.comparison) byId("overview-tab").textContent = "Details";
listThreads();
startControls();
startFlame();
startTable();
readAddress(true);
prefersDark.onchange = () => readAddress(true);
onhashchange = () => readAddress(false);
new ResizeObserver(drawDetail).observe(byId("detail-pane"));
