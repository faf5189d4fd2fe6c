// The header's summary, and the panel on whole and cut stacks and on the run.
import { verdictOf, wholeOfSides } from "./comparison.js";
import { briefNameOf, changes, nameOf, profile } from "./data.js";
import { byId, counted, duration, grouped, growth, html, percent, signed } from "./dom.js";
import { change, view } from "./state.js";

const GOOD_SHARE = 0.99;

/** The cut stacks of the chosen threads, by reason. */
function cutsInScope() {
  const cuts = profile.cuts.map(({ id, reason, remedy }) => ({
    frame: nameOf(id),
    reason,
    remedy,
    weight: view.scope.inclusive[id],
  }));
  const present = cuts.filter(({ weight }) => weight).sort((a, b) => b.weight - a.weight);
  return { cuts: present, whole: present.reduce((rest, { weight }) => rest - weight, view.scope.total) };
}

function describeTotal() {
  const [{ comparison }, { name, unit, unit_ns: period }] = [profile, profile.metrics[view.scope.metric]];
  if (comparison) {
    const { old_total: before, new_total: after } = comparison;
    return `${grouped(before)} → ${grouped(after)} ${unit} · ${signed(after - before)} · ${growth(before, after)}`;
  }
  const count = `${grouped(view.scope.total)} ${unit}`;
  const clock = name === "wall" ? "wall-clock" : /^(cpu|task-clock|$)/.test(name) ? "CPU" : name;
  if (period) return `${count} · ${duration(view.scope.total * period)} of ${clock} time`;
  return name && !name.startsWith(unit) ? `${count} (${name})` : count;
}

/** The share of whole stacks, on both sides of a comparison. */
function drawQuality() {
  /** @type {ReturnType<typeof wholeOfSides>} */
  const sides = profile.comparison ? wholeOfSides() : [[cutsInScope().whole, view.scope.total]];
  Object.assign(byId("quality"), {
    hidden: profile.comparison ? !sides.length : !profile.marks_cuts || !view.scope.total,
    textContent: `${sides.map(([whole, total]) => (whole === null ? "unknown" : percent(whole, total))).join(" → ")} whole stacks`,
    className: sides.every(([whole, total]) => (whole ?? total) >= GOOD_SHARE * total) ? "chip" : "chip warn",
  });
}

export function drawSummary() {
  const command =
    view.scope.group.command ||
    profile.command ||
    profile.input ||
    (profile.comparison ? "Comparison" : "Profile");
  document.title = `${command} – truestack`;
  Object.assign(byId("command"), { textContent: command, title: command });
  byId("summary").textContent = describeTotal();
  drawQuality();
  Object.assign(byId("caveats"), {
    hidden: !profile.notes.length,
    textContent: counted(profile.notes.length, "note"),
  });
}

/** @type {(title: string, ...parts: HTMLElement[]) => HTMLElement} */
const section = (title, ...parts) => html("section", {}, html("h3", {}, title), ...parts);

function drawWholeness() {
  const { cuts, whole } = cutsInScope();
  const { total } = view.scope;
  /** @type {(weight: number, title: string, text: string, action?: HTMLElement) => HTMLElement} */
  const row = (weight, title, text, action) =>
    html(
      "div",
      { class: "reason" },
      html("span", {}, percent(weight, total)),
      html("div", {}, html("b", {}, title), html("p", { class: "faint" }, text)),
      action ?? "",
    );
  const parts = [{ weight: whole, frame: "" }, ...cuts].filter(({ weight }) => weight);
  const meter = parts.map(({ weight, frame }) =>
    html("span", { class: frame ? undefined : "whole", style: `flex:${weight}` }),
  );
  const reasons = cuts.map(({ frame, reason, remedy, weight }) => {
    const button = html("button", {}, "Show");
    button.onclick = () => change({ search: frame, zoom: "", inverted: "" });
    return row(weight, `Cut: ${reason}`, remedy, button);
  });
  const meaning =
    "These reached their root. No frame is ever guessed: a stack that cannot be finished is marked as cut.";
  return section(
    "Whole and cut stacks",
    html("div", { class: "meter" }, ...meter),
    row(whole, "Whole", meaning),
    ...reasons,
  );
}

function drawRun() {
  const { command, start_ns: start, duration_ns: elapsed, threads, comparison } = profile;
  const period = profile.metrics[view.scope.metric].unit_ns;
  const processes = new Set(threads.map(({ pid }) => pid)).size;
  const facts = {
    Command: command,
    Process: view.scope.group.command,
    Total: describeTotal(),
    Started:
      start && new Date(start / 1e6).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" }),
    Elapsed: elapsed && duration(elapsed),
    Rate: period > 1 && `${Math.round(1e9 / period)} Hz`,
    Threads:
      !comparison &&
      threads.length > 1 &&
      `${threads.length}${processes > 1 ? `, in ${processes} processes` : ""}`,
    Capture: profile.capture,
    Architecture: profile.architecture,
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return section(
    "Run",
    html(
      "dl",
      {},
      ...known.flatMap(([term, value]) => [html("dt", {}, term), html("dd", {}, String(value))]),
    ),
  );
}

/** The selected function of a comparison, on both sides. */
function drawChange() {
  const sides = changes[view.selected];
  if (!sides)
    return section("Function", html("p", { class: "faint" }, "Select one to see its costs on both sides."));
  const keys = /** @type {const} */ (["self", "inclusive", "calls"]).filter((key) => sides.new[key] !== null);
  const facts = keys.flatMap((key) => {
    const [before, after] = [Number(sides.old[key]), Number(sides.new[key])];
    const verdict = html(
      "span",
      { class: after > before ? "grew" : after < before ? "shrank" : "faint" },
      (key === "inclusive" && verdictOf(view.selected)) || growth(before, after),
    );
    return [
      html("dt", {}, key[0].toUpperCase() + key.slice(1)),
      html("dd", {}, `${grouped(before)} → ${grouped(after)} · `, verdict),
    ];
  });
  return section(briefNameOf(view.selected), html("dl", {}, ...facts));
}

export function drawOverview() {
  byId("overview").replaceChildren(
    profile.comparison ? drawChange() : "",
    profile.marks_cuts && view.scope.total ? drawWholeness() : "",
    profile.notes.length
      ? section("Notes", html("ul", {}, ...profile.notes.map((note) => html("li", {}, note))))
      : "",
    drawRun(),
  );
}
