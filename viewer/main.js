// The header's controls, the panes and the keys that work everywhere.
import { startChoosers } from "./choosers.js";
import { readPalette } from "./colours.js";
import { briefNameOf, moduleOf, profile } from "./data.js";
import { actOnKey, byId, percent, svg } from "./dom.js";
import { drawCallers, startFlames, toggleInlined } from "./flame_panes.js";
import { drawGraph } from "./graph.js";
import { drawOverview, drawSummary } from "./overview.js";
import { drawSource, startSource } from "./source.js";
import { announceAll, change, followAddress, onChange, state, view } from "./state.js";
import { startTable, stepTable } from "./table.js";
import { isDragging, startTimeline } from "./timeline.js";

/** @type {Record<string, () => void>} */
const TABS = profile.comparison
  ? { overview: drawOverview, callers: drawCallers }
  : { graph: drawGraph, callers: drawCallers, source: drawSource, overview: drawOverview };
const PANES = ["flame", "table", "detail", "timeline"];
/** By the keys from 1 on. */
const VIEWS = ["flame", "table", "graph", "source", "overview", "callers", "timeline"];

const [SLOW_DETAIL_MS, REST_MS] = [15, 150];
let [detailTimer, isDetailSlow] = [0, false];

const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
const keysDialog = /** @type {HTMLDialogElement} */ (byId("keys"));
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

const currentTab = () => (Object.hasOwn(TABS, state.tab) ? state.tab : Object.keys(TABS)[0]);
const isDark = () => (state.theme ? state.theme === "dark" : prefersDark.matches);
const switchTheme = () => change({ theme: isDark() ? "light" : "dark" }, "passing");

function applyTheme() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  readPalette();
}

function drawDetail() {
  const current = currentTab();
  for (const tab of Object.keys(TABS)) {
    byId(tab).hidden = tab !== current;
    Object.assign(byId(`${tab}-tab`), { ariaSelected: String(tab === current), hidden: false });
  }
  const subject =
    current === "overview" || view.subject < 0 ? [] : [briefNameOf(view.subject), moduleOf(view.subject)];
  const isEstimate = current === "callers" && profile.estimated;
  byId("subject").textContent = [isEstimate && "Estimated beyond the first callers", ...subject]
    .filter(Boolean)
    .join(" · ");
  byId("code-views").hidden = true;
  if (byId(current).offsetWidth) TABS[current]();
}

/** In a profile so large that the detail pane is slow, a drag leaves it until the pointer rests or is let go.
 * @type {import("./state.js").Listener} */
function updateDetail(changed) {
  if (!detailTimer && !changed("scope", "function", "tab", "code", "callers", "matches", "theme")) return;
  clearTimeout(detailTimer);
  const draw = () => {
    const start = performance.now();
    drawDetail();
    [detailTimer, isDetailSlow] = [0, performance.now() - start > SLOW_DETAIL_MS];
  };
  if (isDetailSlow && isDragging()) detailTimer = setTimeout(draw, REST_MS);
  else draw();
}

function describeMatches() {
  const { found, matches, scope } = view;
  if (!found || !matches) return !found ? "searching…" : "problem" in found ? found.problem : "";
  if (!matches.marks.includes(1)) return "no match";
  // Estimated stacks leave small functions out, so the costliest match may be more than they show.
  const least = scope.functions.reduce(
    (most, id) => Math.max(most, matches.marks[id] * scope.inclusive[id]),
    0,
  );
  return `${profile.estimated ? "≈" : ""}${percent(Math.max(matches.below[0], least), scope.total)} matched`;
}

function drawMatches() {
  Object.assign(byId("matched"), { textContent: describeMatches(), ariaBusy: String(!view.found) });
  byId("matched").classList.toggle("problem", Boolean(view.found && !view.matches));
  if (searchBox.value !== state.search) searchBox.value = state.search;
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
  if (!isTab && (byId(`${id}-pane`)?.hidden ?? true)) return;
  change({ tab: isTab ? id : state.tab, full: state.full && (isTab ? "detail" : id) });
  const port = id === "source" ? byId(byId("lines").hidden ? "instructions" : "lines") : byId(id);
  port.blur();
  port.focus();
}

function leaveInnermost() {
  const key = /** @type {const} */ (["full", "callers", "zoom", "search", "function", "time", "axis"]).find(
    (name) => state[name],
  );
  if (key) change({ [key]: "" });
}

/** @type {Record<string, () => unknown>} */
const SHORTCUTS = {
  "/": () => (searchBox.focus(), searchBox.select()),
  "?": () => keysDialog.showModal(),
  Escape: leaveInnermost,
  i: () => change({ inverted: state.inverted ? "" : "1", zoom: "" }),
  n: toggleInlined,
  t: switchTheme,
  f: () => toggleFull(PANES.find((pane) => byId(`${pane}-pane`).contains(document.activeElement)) ?? "flame"),
  ...Object.fromEntries(VIEWS.map((id, i) => [i + 1, () => goTo(id)])),
};

function startControls() {
  document.onkeydown = (event) => {
    const typing = event.target === searchBox || event.target instanceof HTMLSelectElement || keysDialog.open;
    if (!typing) actOnKey(event, SHORTCUTS);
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
    const { top } = byId("flame-pane").getBoundingClientRect();
    if (divider.hasPointerCapture(pointerId))
      byId("main").style.setProperty("--above", `${(100 * (clientY - top)) / byId("main").offsetHeight}%`);
  };
}

byId("main").classList.toggle("comparison", Boolean(profile.comparison));
onChange((changed) => {
  if (changed("theme")) applyTheme();
  if (changed("full")) arrangePanes();
  if (changed("scope")) drawSummary();
  if (changed("matches")) drawMatches();
});
if (profile.comparison) byId("overview-tab").textContent = "Details";
startChoosers();
startControls();
startTimeline();
startFlames();
startTable();
startSource();
onChange(updateDetail);
announceAll();
prefersDark.onchange = announceAll;
onhashchange = followAddress;
new ResizeObserver(drawDetail).observe(byId("detail-pane"));
