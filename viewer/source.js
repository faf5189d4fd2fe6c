// The Source pane: one function's lines, its instructions, or both side by side.
import { awaitCompanion } from "./companion.js";
import { briefNameOf } from "./data.js";
import { byId, html } from "./dom.js";
import { drawInstructions } from "./instructions.js";
import { drawLines } from "./source_lines.js";
import { addressSpots, lineSpots } from "./spots.js";
import { change, state, view } from "./state.js";

const CODE_VIEWS = ["lines", "both", "instructions"];
const ROOM_FOR_BOTH = 1100;

const [linesPort, instructionsPort] = [byId("lines"), byId("instructions")];

/** What the two were last scrolled for. */
let scrolledFor = "";

/** @type {(port: HTMLElement, row: Element | null) => void} */
function centre(port, row) {
  if (row)
    port.scrollTop +=
      row.getBoundingClientRect().top - port.getBoundingClientRect().top - port.clientHeight / 2;
}

/** @type {(hasLines: boolean, hasAddresses: boolean) => string} */
function codeView(hasLines, hasAddresses) {
  if (!hasLines || !hasAddresses) return hasAddresses ? "instructions" : "lines";
  if (CODE_VIEWS.includes(state.code)) return state.code;
  return byId("source").offsetWidth < ROOM_FOR_BOTH ? "lines" : "both";
}

function explainAbsence() {
  const name = view.subject < 0 ? "this profile" : briefNameOf(view.subject);
  const text =
    view.subject >= 0 && !view.scope.inclusive[view.subject]
      ? `${name} has no cost in this part of the profile.`
      : `The profile has no lines or addresses for ${name}. If it was built with -g, truestack report --sysroot / finds its lines.`;
  return [html("p", { class: "empty" }, text)];
}

export function drawSource() {
  const [lines, addresses] = [lineSpots, addressSpots].map((find) => find(view.scope, view.subject));
  const isAwaited = lines.length + addresses.length > 0 && awaitCompanion(drawSource);
  byId("source").ariaBusy = String(isAwaited);
  if (isAwaited) return;
  const shown = codeView(lines.length > 0, addresses.length > 0);
  byId("code-views").hidden = !lines.length || !addresses.length;
  for (const name of CODE_VIEWS) byId(`show-${name}`).ariaPressed = String(name === shown);
  linesPort.hidden = shown === "instructions";
  instructionsPort.hidden = shown === "lines";
  linesPort.replaceChildren(...(linesPort.hidden ? [] : lines.length ? drawLines(lines) : explainAbsence()));
  instructionsPort.replaceChildren(...(instructionsPort.hidden ? [] : drawInstructions(addresses)));
  if (scrolledFor === `${view.subject} ${shown}`) return;
  scrolledFor = `${view.subject} ${shown}`;
  for (const port of [linesPort, instructionsPort]) centre(port, port.querySelector(".hottest"));
}

/** @param {Event} event */
const rowAt = ({ target }) => (target instanceof Element ? target.closest("tr") : null);

/** Marks a row's line on both sides, and the jumps from it and to it. @param {Event} event */
function markRelated(event) {
  const { line, address } = rowAt(event)?.dataset ?? {};
  for (const element of byId("source").querySelectorAll(".related")) element.classList.remove("related");
  const related = `[data-line="${line}"], [data-from="${address}"], [data-to="${address}"]`;
  for (const element of byId("source").querySelectorAll(related)) element.classList.add("related");
}

export function startSource() {
  for (const code of CODE_VIEWS) byId(`show-${code}`).onclick = () => change({ code });
  byId("source").onmouseover = byId("source").onmouseleave = markRelated;
  linesPort.onclick = () => centre(instructionsPort, instructionsPort.querySelector("tr.related"));
  instructionsPort.onclick = (event) => {
    centre(linesPort, linesPort.querySelector(".related"));
    centre(
      instructionsPort,
      instructionsPort.querySelector(`[data-address="${rowAt(event)?.dataset.target}"]`),
    );
  };
}
