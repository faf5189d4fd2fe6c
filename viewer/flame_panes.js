// The two flame graphs: the main one, and that of the selected function's callers.
import { KIND_WORDS, changeColour, palette } from "./colours.js";
import { INLINED, KINDS, profile, steps } from "./data.js";
import { byId, drawLegend } from "./dom.js";
import { FlameGraph } from "./flame.js";
import { InvertedFrame, TopDownFrame, callersOf } from "./flame_tree.js";
import { change, functionKey, onChange, state, view } from "./state.js";

const kindsPresent = new Set(steps.kind);

/** @param {number} id */
const selecting = (id) => ({ function: id < 0 ? "" : functionKey(id) });

const mainFlames = new FlameGraph(byId("flame"), {
  zoom: (zoom, id) => change({ zoom, ...selecting(id) }),
  reach: (id) => change(selecting(id), "passing"),
});

/** Its root is the selection, so it selects only when a frame that is zoomed to is chosen again. */
const callerFlames = new FlameGraph(byId("callers"), {
  zoom: (callers, id) =>
    change(callers && callers === state.callers ? { ...selecting(id), callers: "" } : { callers }),
  reach: () => {},
});

export function drawCallers() {
  const { root } = callerFlames;
  const isCurrent = root.scope === view.scope && root.id === view.subject;
  callerFlames.show(isCurrent ? root : callersOf(view.scope, view.subject), state.callers);
}

function drawKindLegend() {
  const entries = profile.comparison
    ? [
        [changeColour(0, 1), "Grew"],
        [changeColour(1, 0), "Shrank"],
        ["", "Width is old and new together"],
      ]
    : [...KIND_WORDS]
        .filter(([kind]) => kindsPresent.has(kind))
        .map(([kind, word]) => [palette[KINDS[kind]], word]);
  drawLegend(byId("legend"), entries);
}

export function toggleInlined() {
  if (kindsPresent.has(INLINED)) change({ inline: state.inline ? "" : "no" });
}

export function startFlames() {
  byId("estimated").hidden = !profile.estimated;
  byId("inline").hidden = !kindsPresent.has(INLINED);
  byId("inline").onclick = toggleInlined;
  byId("top-down").onclick = () => change({ inverted: "", zoom: "" });
  byId("inverted").onclick = () => change({ inverted: "1", zoom: "" });
  byId("reset").onclick = () => change({ zoom: "" });
  onChange((changed) => {
    byId("top-down").ariaPressed = String(!state.inverted);
    byId("inverted").ariaPressed = String(Boolean(state.inverted));
    byId("inline").ariaChecked = String(state.inline !== "no");
    byId("reset").hidden = !state.zoom;
    if (changed("theme")) drawKindLegend();
    const isNew = changed("scope", "inverted");
    const root = isNew ? (state.inverted ? InvertedFrame : TopDownFrame).root(view.scope) : mainFlames.root;
    if (isNew || changed("zoom", "matches")) mainFlames.show(root, state.zoom);
    else if (changed("function", "theme")) mainFlames.draw();
    if (changed("function") && !state.zoom && !mainFlames.cursor) mainFlames.revealSelection();
  });
}
