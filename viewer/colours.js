// A function's colour, which is the same in every view.
import { CUT, INLINED, JIT, KERNEL, KINDS, NATIVE, TAIL, functionKinds, profile } from "./data.js";
import { view } from "./state.js";

export const KIND_WORDS = new Map([
  [NATIVE, "Native"],
  [INLINED, "Inlined"],
  [TAIL, "Tail caller"],
  [KERNEL, "Kernel"],
  [JIT, "JIT"],
  [CUT, "Cut stack"],
]);

const WARM_HUES = [27, 44, 18, 36, 50];

/** The costliest modules get the hues that differ most. */
const moduleHues = (() => {
  /** @type {Map<string, number>} */
  const costs = new Map();
  profile.functions.forEach(([, module], id) =>
    costs.set(module, (costs.get(module) ?? 0) + view.scope.self[id]),
  );
  const ranked = [...costs].sort((a, b) => b[1] - a[1]);
  return new Map(ranked.map(([module], rank) => [module, WARM_HUES[rank % WARM_HUES.length]]));
})();

/** The theme's values, by the name of their CSS variable. @type {Record<string, string>} */
export const palette = {};

export function readPalette() {
  const style = getComputedStyle(document.documentElement);
  const ofFrames = [...KINDS, "match", "mark", "frame-ink", "frame-saturation", "frame-lightness"];
  for (const name of [...ofFrames, "ink", "line", "running", "takeover", "runnable", "waiting"])
    palette[name] = style.getPropertyValue(`--${name}`);
}

/** @type {(id: number, kind?: number) => string} */
export function functionColour(id, kind = functionKinds[id]) {
  if (kind !== NATIVE) return palette[KINDS[kind]];
  const [name, module] = profile.functions[id];
  const shade =
    [...name.slice(-12)].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 1009, 0) / 1009;
  const hue = (moduleHues.get(module) ?? 0) + 4 * shade - 2;
  return `hsl(${hue} ${palette["frame-saturation"]}% ${Number(palette["frame-lightness"]) + 8 * shade - 4}%)`;
}

/** @type {(before: number, after: number) => string} */
export function changeColour(before, after) {
  const strength = Math.sqrt(Math.abs(after - before) / Math.max(before, after, 1));
  const full = after > before ? "#f7655c" : "#4f9bf5";
  return `color-mix(in srgb, ${full} ${Math.round(90 * strength)}%, ${palette.marker})`;
}
