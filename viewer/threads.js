// What can be chosen: all threads, the processes of one name, one process or one thread.
import { amountsOf, profile } from "./data.js";
import { grouped } from "./dom.js";

/**
 * @typedef {object} Group
 * @property {string} key What the address calls it.
 * @property {string} label
 * @property {string} command Its command line, or "".
 * @property {number[]} threads
 * @property {Group[]} parts
 */

const KEPT_OF_ARGUMENTS = 50;

/** @type {Map<string, Group>} */
const groupsByKey = new Map();

/** Ids are reused, so a key may need a number after it. @param {Group} group */
function registered(group) {
  const { key } = group;
  for (let count = 2; groupsByKey.has(group.key); count++) group.key = `${key}.${count}`;
  groupsByKey.set(group.key, group);
  return group;
}

/** @type {(threads: number[], keyOf: (thread: import("./data.js").Thread) => unknown) => number[][]} */
function partition(threads, keyOf) {
  const parts = new Map();
  for (const thread of threads) {
    const key = keyOf(profile.threads[thread]);
    if (!parts.has(key)) parts.set(key, []);
    parts.get(key).push(thread);
  }
  return [...parts.values()];
}

/** @param {number[]} threads */
function threadGroup(threads) {
  const { name, tid } = profile.threads[threads[0]];
  return registered({ key: `t${tid}`, label: `${name || "thread"} ${tid}`, command: "", threads, parts: [] });
}

/** @param {number[]} threads */
function processGroup(threads) {
  const { process, name, pid, command } = profile.threads[threads[0]];
  const each = partition(threads, ({ tid }) => tid);
  const parts = each.length > 1 ? each.map(threadGroup) : [];
  const title = process || (!parts.length && name) || "process";
  return registered({ key: `p${pid}`, label: `${title} ${pid}`, command, threads, parts });
}

/** @param {number[]} threads */
function namesakes(threads) {
  const { process } = profile.threads[threads[0]];
  const parts = partition(threads, ({ pid }) => pid).map(processGroup);
  if (parts.length === 1 || !process) return parts;
  return [
    registered({ key: `n${process}`, label: `${process} ×${parts.length}`, command: "", threads, parts }),
  ];
}

function allThreads() {
  const threads = [...profile.threads.keys()];
  let parts = partition(threads, ({ process }) => process).flatMap(namesakes);
  while (parts.length === 1) parts = parts[0].parts;
  const label =
    threads.length > 1 ? `All ${grouped(threads.length)} threads` : profile.threads[0]?.name || "All";
  return registered({ key: "", label, command: "", threads, parts });
}

export const everyone = allThreads();

/** A process's arguments without their folders, and at most their start and end. @param {Group} group */
export function briefArguments({ command }) {
  const text = command
    .split(" ")
    .slice(1)
    .map((word) => word.slice(word.lastIndexOf("/", word.length - 2) + 1))
    .join(" ");
  return text.length > 2 * KEPT_OF_ARGUMENTS
    ? `${text.slice(0, KEPT_OF_ARGUMENTS)}…${text.slice(-KEPT_OF_ARGUMENTS)}`
    : text;
}

/** @param {string} key */
export const groupOf = (key) => groupsByKey.get(key) ?? everyone;

/**
 * The groups under `everyone` that have any of a metric, depth first and the costliest first.
 * @param {number} metric
 * @param {(sample: number) => boolean} counts Whether a sample adds to its thread's total.
 */
export function rankedGroups(metric, counts) {
  const { first, amount } = amountsOf(metric).samples;
  const totals = new Float64Array(profile.threads.length);
  for (const thread of everyone.threads)
    for (let i = first[thread]; i < first[thread + 1]; i++) if (counts(i)) totals[thread] += amount[i];
  /** @type {(parent: Group, depth: number) => {group: Group, depth: number, total: number}[]} */
  const under = (parent, depth) =>
    parent.parts
      .filter(({ threads }) => threads.some((thread) => first[thread] < first[thread + 1]))
      .map((group) => ({
        group,
        depth,
        total: group.threads.reduce((sum, thread) => sum + totals[thread], 0),
      }))
      .sort((a, b) => b.total - a.total)
      .flatMap((entry) => [entry, ...under(entry.group, depth + 1)]);
  return under(everyone, 0);
}
