// The header's lists of metrics, and of programs, processes and threads.
import { profile } from "./data.js";
import { byId, html, percent } from "./dom.js";
import { change, onChange, view } from "./state.js";
import { briefArguments, everyone, rankedGroups } from "./threads.js";

/** What Callgrind's events count. */
const EVENT_WORDS = new Map([
  ["Dr", "data reads"],
  ["Dw", "data writes"],
  ["I1mr", "L1 instruction misses"],
  ["D1mr", "L1 read misses"],
  ["D1mw", "L1 write misses"],
  ["ILmr", "last-level instruction misses"],
  ["DLmr", "last-level read misses"],
  ["DLmw", "last-level write misses"],
  ["Bc", "conditional branches"],
  ["Bcm", "conditional branches mispredicted"],
  ["Bi", "indirect branches"],
  ["Bim", "indirect branches mispredicted"],
]);

const metricBox = /** @type {HTMLSelectElement} */ (byId("metric"));
const threadBox = /** @type {HTMLSelectElement} */ (byId("thread"));

function listThreads() {
  const groups = rankedGroups(view.scope.metric, () => true);
  const all = groups.reduce((sum, { depth, total }) => (depth ? sum : sum + total), 0);
  threadBox.replaceChildren(html("option", { value: "" }, everyone.label));
  for (const { group, depth, total } of groups) {
    const { key, label, command } = group;
    const words = [label, percent(total, all), briefArguments(group)].filter(Boolean).join(" · ");
    threadBox.append(html("option", { value: key, title: command }, "\u2003".repeat(depth) + words));
  }
  threadBox.hidden = !everyone.parts.length || Boolean(profile.comparison);
}

export function startChoosers() {
  for (const { name, unit } of profile.metrics)
    metricBox.append(
      html(
        "option",
        { value: name },
        [...new Set([name, EVENT_WORDS.get(name) ?? unit])].filter(Boolean).join(" · "),
      ),
    );
  metricBox.hidden = profile.metrics.length < 2;
  metricBox.onchange = () => change({ metric: metricBox.value });
  threadBox.onchange = () => change({ thread: threadBox.value });
  onChange((changed) => {
    if (changed("metric")) listThreads();
    metricBox.selectedIndex = view.scope.metric;
    threadBox.value = view.scope.group.key;
  });
}
