// Which functions a search means. It is text first, since names such as "operator()" are full of signs.
import { KERNEL, briefNameOf, functionKinds, nameOf, profile } from "./data.js";

/** @typedef {{marks: Uint8Array} | {problem: string}} Found */

const PATIENCE_MS = 1500;

/** Whether the pieces are in the text, in their order. @type {(text: string, pieces: string[]) => boolean} */
function holdsInOrder(text, pieces) {
  const lower = text.toLowerCase();
  let at = 0;
  return pieces.every((piece) => {
    const found = lower.indexOf(piece, at);
    at = found + piece.length;
    return found >= 0;
  });
}

/** "…" stands for anything, so a name can be searched for as it is shown. @param {string} search */
function matchText(search) {
  const text = search.toLowerCase();
  const pieces = text.replace(/ ‹.*/, "").split(/…|\.{3}/);
  const meansModule = !profile.functions.some(([name]) => name === search);
  return Uint8Array.from(profile.functions, ([name, module], id) =>
    Number(
      holdsInOrder(name, pieces) ||
        (briefNameOf(id) !== name && holdsInOrder(briefNameOf(id), pieces)) ||
        (meansModule && module.toLowerCase() === text) ||
        (text === "[kernel]" && functionKinds[id] === KERNEL),
    ),
  );
}

/** Runs in a worker, which can be stopped when an expression takes for ever.
 * @param {MessageEvent<{expression: RegExp, names: string[]}>} message */
function matchInWorker({ data: { expression, names } }) {
  postMessage("started");
  postMessage(Uint8Array.from(names, (name) => Number(expression.test(name))));
}

const workerAddress = URL.createObjectURL(
  new Blob([`onmessage = ${matchInWorker}`], { type: "text/javascript" }),
);
let stopSearching = () => {};

/** @type {(expression: RegExp, tell: (found: Found) => void) => void} */
function matchExpression(expression, tell) {
  const worker = new Worker(workerAddress);
  /** @param {Found} found */
  const finish = (found) => {
    stopSearching();
    tell(found);
  };
  let timer = 0;
  stopSearching = () => {
    clearTimeout(timer);
    worker.onmessage = null;
    worker.terminate();
  };
  // On a busy machine the worker may be slow to start, which says nothing of the expression.
  worker.onmessage = ({ data }) => {
    if (data !== "started") finish({ marks: data });
    else timer = setTimeout(finish, PATIENCE_MS, { problem: "This expression takes too long" });
  };
  worker.onerror = (event) => {
    event.preventDefault();
    finish({ problem: "This expression takes too long" });
  };
  worker.postMessage({ expression, names: profile.functions.map((_, id) => nameOf(id)) });
}

/**
 * Gives the answer, or null and later tells it. A new search stops the last.
 * @type {(search: string, tell: (found: Found) => void) => Found | null}
 */
export function findMatches(search, tell) {
  stopSearching();
  if (!search) return { problem: "" };
  const marks = matchText(search);
  // "[waiting]" is a frame that is not there, and not a class of letters that every name has.
  const isText = /^\[[a-z][\w :.]*\]$/i.test(search) || !/[\\^$.*+?()[\]{}|]/.test(search);
  if (isText || marks.includes(1)) return { marks };
  try {
    matchExpression(new RegExp(search, "i"), tell);
    return null;
  } catch (error) {
    return { problem: `Bad expression: ${String(error).split(": ").at(-1)?.toLowerCase()}` };
  }
}
