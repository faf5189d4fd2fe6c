// What the views share. All of it lives in the address, after the "#".
import { amountsOf, nameOf, profile } from "./data.js";
import { Scope } from "./scope.js";
import { findMatches } from "./search.js";
import { groupOf } from "./threads.js";

const DEFAULTS = {
  metric: "",
  thread: "",
  time: "",
  axis: "",
  inline: "",
  function: "",
  zoom: "",
  inverted: "",
  callers: "",
  search: "",
  tab: "",
  code: "",
  sort: "",
  full: "",
  theme: "",
};

/**
 * @typedef {typeof DEFAULTS} State
 * @typedef {keyof State | "scope" | "matches"} Topic
 * @typedef {(changed: (...topics: Topic[]) => boolean) => void} Listener
 */

/** @type {(keyof State)[]} */
const SCOPE_KEYS = ["metric", "thread", "time", "inline"];

/** @returns {State} */
function stateOfAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  return {
    ...DEFAULTS,
    ...Object.fromEntries(Object.keys(DEFAULTS).map((key) => [key, given.get(key) ?? ""])),
  };
}

export const state = stateOfAddress();

const address = () =>
  `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`.replaceAll("%2C", ",");

/** FROM,TO in seconds, as for report --time. @type {(text: string) => import("./tree.js").Range | null} */
export function parseRange(text) {
  const [from, to] = text.split(",").map((seconds) => Math.round(parseFloat(seconds) * 1e9));
  return from >= 0 && from < to && to < Infinity ? [from, to] : null;
}

/** @param {number[]} range */
export const rangeText = (range) => range.map((time) => Number((time / 1e9).toFixed(9))).join();

function scopeOfState() {
  const named = profile.metrics.findIndex(({ name }) => name === state.metric);
  const metric = named < 0 ? profile.first_metric : named;
  const range = amountsOf(metric).samples.latest < 0 ? null : parseRange(state.time);
  return new Scope(metric, groupOf(state.thread), range, state.inline !== "no");
}

/** What follows from the state. `subject` is the selected function, or else the hottest. */
export const view = {
  scope: scopeOfState(),
  selected: -1,
  subject: -1,
  /** What the search came to, or null while it runs. @type {import("./search.js").Found | null} */
  found: null,
  /** Where the functions that it matches are. @type {ReturnType<Scope["locate"]> | null} */
  matches: null,
};

/** @type {Listener[]} */
const listeners = [];

/** @param {Listener} listener */
export function onChange(listener) {
  listeners.push(listener);
}

/** In an order that does not depend on the run. @param {string} name */
const functionsCalled = (name) =>
  [...profile.functions.keys()]
    .filter((id) => nameOf(id) === name)
    .sort((a, b) => profile.functions[a][1].localeCompare(profile.functions[b][1]));

/** A function goes by its name, after "N#" if N others of that name come first. @param {number} id */
export function functionKey(id) {
  const place = functionsCalled(nameOf(id)).indexOf(id);
  return place ? `${place}#${nameOf(id)}` : nameOf(id);
}

/** @param {string} key */
export function functionOfKey(key) {
  const [, place, name] = /^(\d+)#(.*)$/.exec(key) ?? [];
  return functionsCalled(key)[0] ?? functionsCalled(name)[Number(place)] ?? -1;
}

/** @param {Topic[]} topics */
function announce(topics) {
  view.selected = state.function ? functionOfKey(state.function) : -1;
  view.subject = view.selected < 0 ? view.scope.hottest : view.selected;
  if (topics.includes("matches"))
    view.matches = view.found && "marks" in view.found ? view.scope.locate(view.found.marks) : null;
  for (const listener of listeners) listener((...asked) => asked.some((topic) => topics.includes(topic)));
}

function startSearch() {
  view.found = findMatches(state.search, (found) => {
    view.found = found;
    announce(["matches"]);
  });
}

const stateKeys = /** @type {(keyof State)[]} */ (Object.keys(DEFAULTS));

/** Tells the listeners that all has changed. */
export function announceAll() {
  startSearch();
  announce([...stateKeys, "scope", "matches"]);
}

/** @param {Partial<State>} patch */
function adopt(patch) {
  /** @type {Topic[]} */
  const topics = stateKeys.filter((key) => key in patch && patch[key] !== state[key]);
  Object.assign(state, patch);
  if (SCOPE_KEYS.some((key) => topics.includes(key))) {
    view.scope = scopeOfState();
    topics.push("scope");
  }
  if (topics.includes("search")) startSearch();
  if (topics.includes("search") || (topics.includes("scope") && view.matches)) topics.push("matches");
  announce(topics);
}

/** How far each pane was scrolled when an address was left. @type {Map<string, [Element, number][]>} */
const scrolls = new Map();

function rememberScrolls() {
  const ports = [...document.querySelectorAll(".body")];
  scrolls.set(
    address(),
    ports.map((port) => [port, port.scrollTop]),
  );
}

/** Follows Back, Forward or a typed address. The theme is the reader's, so it is no part of the history. */
export function followAddress() {
  if (address() === (location.hash || "#")) return;
  rememberScrolls();
  const next = stateOfAddress();
  adopt({ ...next, theme: state.theme || next.theme });
  for (const [port, top] of scrolls.get(address()) ?? scrolls.get(location.hash || "#") ?? []) {
    port.dispatchEvent(new CustomEvent("extend", { detail: top }));
    port.scrollTop = top;
  }
  if (state.theme !== next.theme) location.replace(address());
}

/**
 * @param {Partial<State>} patch
 * @param {"step" | "passing" | "preview"} [kind] Back undoes a step, and skips what is passing, such as a
 *   key. A preview leaves the address alone, since browsers limit how often it may change.
 */
export function change(patch, kind = "step") {
  if (kind === "step") rememberScrolls();
  // A zoom among one function's callers means nothing for another.
  adopt((patch.function ?? state.function) === state.function ? patch : { callers: "", ...patch });
  if (kind === "preview" || address() === (location.hash || "#")) return;
  if (kind === "step") location.assign(address());
  else location.replace(address());
}
