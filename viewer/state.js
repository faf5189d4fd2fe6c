// What the views share. All of it lives in the address, after the "#".
import { profile } from "./data.js";
import { Scope } from "./scope.js";

const DEFAULTS = {
  function: "",
  zoom: "",
  inverted: "",
  search: "",
  thread: "",
  tab: "",
  sort: "",
  full: "",
  theme: "",
};

/** @typedef {typeof DEFAULTS} State */
/** @typedef {(changed: (...keys: (keyof State)[]) => boolean) => void} Listener */

export const state = { ...DEFAULTS };

/** What follows from the state. `subject` is the selected function, or else the hottest. */
export const view = {
  scope: new Scope(""),
  selected: -1,
  subject: -1,
  /** By function, whether it matches the search. @type {Uint8Array | null} */
  matches: null,
};

/** @type {Listener[]} */
const listeners = [];

/** @param {Listener} listener */
export function onChange(listener) {
  listeners.push(listener);
}

/** A function goes by its name, after "N#" if it is not the first of that name. @param {number} id */
export function functionKey(id) {
  const name = profile.functions[id][0];
  return profile.functions.findIndex(([other]) => other === name) === id ? name : `${id}#${name}`;
}

/** @param {string} key */
function functionOfKey(key) {
  const id = parseInt(key, 10);
  return key === `${id}#${profile.functions[id]?.[0]}`
    ? id
    : profile.functions.findIndex(([name]) => name === key);
}

/** Names such as "operator()" are text first, and anything may also be an expression. @param {string} search */
function matchesOf(search) {
  const text = search.toLowerCase();
  const marks = Uint8Array.from(profile.functions, ([name]) => Number(name.toLowerCase().includes(text)));
  if (marks.includes(1)) return marks;
  try {
    const expression = new RegExp(search, "i");
    return Uint8Array.from(profile.functions, ([name]) => Number(expression.test(name)));
  } catch {
    return marks;
  }
}

/** @type {(next: State, everything: boolean) => void} */
function adopt(next, everything) {
  const before = { ...state };
  Object.assign(state, next);
  /** @param {(keyof State)[]} keys */
  const changed = (...keys) => everything || keys.some((key) => before[key] !== state[key]);
  if (view.scope.choice !== state.thread) view.scope = new Scope(state.thread);
  if (changed("search")) view.matches = state.search ? matchesOf(state.search) : null;
  view.selected = state.function ? functionOfKey(state.function) : -1;
  view.subject = view.selected < 0 ? view.scope.hottest : view.selected;
  for (const listener of listeners) listener(changed);
}

/** @param {boolean} everything Whether to tell the listeners that all has changed. */
export function readAddress(everything) {
  const given = new URLSearchParams(location.hash.slice(1));
  const entries = Object.keys(DEFAULTS).map((key) => [key, given.get(key) ?? ""]);
  adopt(Object.fromEntries(entries), everything);
}

/**
 * @param {Partial<State>} patch
 * @param {"step" | "passing"} [kind] Back undoes a step, and skips what is passing, such as a key.
 */
export function change(patch, kind = "step") {
  adopt({ ...state, ...patch }, false);
  const hash = `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
  if (hash === (location.hash || "#")) return;
  if (kind === "step") location.assign(hash);
  else location.replace(hash);
}
