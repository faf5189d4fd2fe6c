// One function's instructions, with their costs and an arrow for each jump.
import { companion, companionAdvice } from "./companion.js";
import { NATIVE, functionKinds, holderOf, profile, steps } from "./data.js";
import { faint, grouped, html, svg } from "./dom.js";
import { costCells, costHeadings, greatestOf, noticeOf } from "./source_lines.js";
import { addressAt, jumpCounts, lineKeyAt } from "./spots.js";
import { view } from "./state.js";

/**
 * @typedef {import("./spots.js").Spot} Spot
 * @typedef {object} Entry An instruction, or an address with a cost whose instruction is not known.
 * @property {number} address
 * @property {number} end
 * @property {string} text
 * @property {number | null} target Of a jump.
 * @property {number} line As lineKey gives it. Only one with a cost has any.
 * @property {number} self
 * @property {number} inclusive
 */

const INSTRUCTION_HEIGHT = 20;
/** Longer code, and code that the function was inlined into, is shown only so far around each cost. */
const [WHOLE_LISTING, INSTRUCTIONS_AROUND] = [300, 6];
const [LANES, LANE_WIDTH, ARROW_WIDTH] = [8, 5, 12];

/** @param {Spot} spot */
const holderAt = ({ step }) => holderOf(steps.location[step]);

/** @type {(holder: number) => Entry[]} */
function listingOf(holder) {
  return (companion?.code[holder] ?? []).flatMap(({ start, instructions }) => {
    let end = start;
    return instructions.map(([length, text, jumpsBy]) => {
      const [address, target] = [end, jumpsBy === null ? null : end + jumpsBy];
      end += length;
      return { address, end, text, target, line: 0, self: 0, inclusive: 0 };
    });
  });
}

/** A call's spot may be at its last byte. @type {(holder: number, spots: Spot[]) => Entry[]} */
function entriesOf(holder, spots) {
  const listing = listingOf(holder).sort((a, b) => a.address - b.address);
  /** @type {Entry[]} */
  const unlisted = [];
  let next = 0;
  for (const { step, self, inclusive } of spots) {
    const address = addressAt(step);
    while (listing[next]?.end <= address) next++;
    const isListed = listing[next]?.address <= address;
    if (!isListed)
      unlisted.push({ address, end: address + 1, text: "", target: null, line: 0, self: 0, inclusive: 0 });
    const entry = isListed ? listing[next] : unlisted[unlisted.length - 1];
    entry.line = lineKeyAt(step);
    entry.self += self;
    entry.inclusive = Math.min(view.scope.inclusive[view.subject], entry.inclusive + inclusive);
  }
  const isWhole = holder === view.subject && listing.length <= WHOLE_LISTING;
  /** @type {(entry: Entry, place: number) => boolean} */
  const isNearCost = (_, place) =>
    listing
      .slice(Math.max(0, place - INSTRUCTIONS_AROUND), place + INSTRUCTIONS_AROUND + 1)
      .some(({ inclusive }) => inclusive);
  return [...(isWhole ? listing : listing.filter(isNearCost)), ...unlisted];
}

/** Jumps to one place share a lane, and shorter ones get the inner lanes. A row of null is a gap.
 * @param {(Entry | null)[]} rows */
function layOutJumps(rows) {
  const places = new Map(rows.map((entry, place) => [entry?.address, place]));
  /** @type {Map<number, number[]>} */
  const sources = new Map();
  rows.forEach((entry, from) => {
    const to = places.get(entry?.target ?? -1) ?? from;
    if (to !== from) sources.set(to, [...(sources.get(to) ?? []), from]);
  });
  const spans = [...sources].map(([to, all]) => ({
    to,
    all,
    first: Math.min(to, ...all),
    last: Math.max(to, ...all),
  }));
  /** By row, a bit for each lane that is taken. */
  const taken = new Uint8Array(rows.length);
  return spans
    .sort((a, b) => a.last - a.first - (b.last - b.first))
    .flatMap(({ to, all, first, last }) => {
      const busy = taken.subarray(first, last + 1).reduce((bits, more) => bits | more, 0);
      let lane = 0;
      while (lane < LANES - 1 && (busy >> lane) & 1) lane++;
      for (let row = first; row <= last; row++) taken[row] |= 1 << lane;
      return all.map((from) => ({ from, to, lane }));
    });
}

/** @param {(Entry | null)[]} rows */
function drawJumps(rows) {
  const laid = layOutJumps(rows);
  const width = ARROW_WIDTH + LANE_WIDTH * laid.reduce((most, { lane }) => Math.max(most, lane + 1), 0);
  const arrows = laid.map(({ from, to, lane }) => {
    const [y1, y2] = [(from + 0.5) * INSTRUCTION_HEIGHT + 2.5, (to + 0.5) * INSTRUCTION_HEIGHT - 1.5];
    const d = `M${width} ${y1}H${width - ARROW_WIDTH - lane * LANE_WIDTH + 0.5}V${y2}H${width}m-4 -3l4 3l-4 3`;
    return svg("path", {
      d,
      class: to < from ? "jump back" : "jump",
      "data-from": rows[from]?.address,
      "data-to": rows[to]?.address,
    });
  });
  return { width, picture: svg("svg", { width, height: rows.length * INSTRUCTION_HEIGHT }, ...arrows) };
}

/** @type {(entry: Entry, greatest: number, counts: number[] | undefined) => HTMLElement} */
function drawInstruction(entry, greatest, counts) {
  const { address, text, line, inclusive, target } = entry;
  const taken = counts ? faint(`  taken ${grouped(counts[1])} of ${grouped(counts[0])}`) : "";
  return html(
    "tr",
    {
      class: inclusive === greatest ? "hottest" : undefined,
      "data-line": line || undefined,
      "data-address": address,
      "data-target": target ?? undefined,
    },
    ...costCells(entry, greatest),
    html("td", { class: "faint address" }, address.toString(16)),
    html("td", { class: "jumps" }),
    html("td", { class: "text" }, text, taken),
  );
}

/** @param {number} holder */
function whyNoCode(holder) {
  const [[name, module], problems] = [profile.functions[holder], companion?.problems ?? {}];
  if (functionKinds[holder] !== NATIVE)
    return "This code is in no file that can be read, so only its addresses are known.";
  if (Object.hasOwn(problems, module)) return `No instructions: ${problems[module]}.`;
  return `A page has the instructions of only the costliest functions. truestack report -f annotate --focus '${name.replaceAll("'", "'\\''")}' prints these.`;
}

/** @param {Spot[]} spots In the order of their addresses. */
export function drawInstructions(spots) {
  const holders = [...new Set(spots.map(holderAt))];
  const entries = holders
    .flatMap((holder) =>
      entriesOf(
        holder,
        spots.filter((spot) => holderAt(spot) === holder),
      ),
    )
    .sort((a, b) => a.address - b.address);
  const rows = entries.flatMap((entry, i) =>
    i && entry.text && entries[i - 1].end < entry.address ? [null, entry] : [entry],
  );
  const [greatest, counts] = [greatestOf(entries), jumpCounts(view.scope, view.subject)];
  const body = html("tbody");
  for (const entry of rows)
    body.append(
      entry
        ? drawInstruction(entry, greatest, counts.get(entry.address))
        : html("tr", {}, html("td", { colspan: 3, class: "faint" }, "⋯")),
    );
  const { width, picture } = drawJumps(rows);
  body.querySelector(".jumps")?.append(picture);
  const digits = entries[entries.length - 1].address.toString(16).length;
  const headings = costHeadings([["Address", Math.max(64, 16 + digits * 7.5)], ["", width], ["Instruction"]]);
  const bare = companion && holders.find((holder) => !(holder in (companion?.code ?? {})));
  return [
    noticeOf(typeof bare === "number" ? whyNoCode(bare) : companionAdvice()),
    html("table", {}, headings, body),
  ];
}
