// Source lines and instructions, as src/formats/companion.c writes them. They are in the page only if that
// was asked for. Otherwise they are in a private file beside it, which is read when they are first wanted.
import { profile } from "./data.js";
import { byId, html } from "./dom.js";

/**
 * @typedef {[length: number, text: string, jumpsBy: number | null]} Instruction
 * @typedef {object} Companion
 * @property {Record<number, {changed: boolean, lines: Record<number, string>}>} files
 * @property {Record<number, {start: number, instructions: Instruction[]}[]>} code By the function that holds it.
 * @property {Record<string, string>} problems Why a module has no code here.
 */

const companionName = `${(location.pathname.split("/").at(-1) ?? "").replace(/\.html?$/i, "")}.source.js`;
const embedded = byId("companion")?.textContent;

/** @type {Companion | null} */
export let companion = embedded ? JSON.parse(embedded) : null;

let isSought = Boolean(companion) || !profile.companion;
let isAwaited = false;

/** Says whether the companion is still on its way, and calls `then` once it is not. @param {() => void} then */
export function awaitCompanion(then) {
  if (isSought) return isAwaited;
  const script = html("script", { src: `./${companionName}` });
  script.onload = script.onerror = () => {
    companion = Reflect.get(window, `truestack_${profile.companion}`) ?? null;
    isAwaited = false;
    then();
  };
  document.head.append(script);
  return (isSought = isAwaited = true);
}

/** What to do for the text, if the page has none at all. */
export function companionAdvice() {
  if (companion) return "";
  const missing = profile.companion
    ? `its ${decodeURI(companionName)} is not beside it`
    : "it has no companion file";
  return `This page holds no source text or instructions, and ${missing}. truestack report --embed-source puts them in a page.`;
}
