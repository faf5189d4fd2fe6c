"""Random profiles, and the same figures read from a page and from the text reports."""

import itertools
import json
import random
import re
from collections import Counter
from pathlib import Path
from typing import Any, Iterable
from urllib.parse import urlencode

from browser import Browser
from harness import folded, truestack

Sample = tuple[str, int, int, float, str, int, list[str]]
"""A process's name, its pid, the tid, the second, the event, its amount, and the frames from the root on."""

MODULES = {"_[i]": "inlined", "_[k]": "[kernel.kallsyms]"}
MARKS = {"Inlined": "_[i]", "Tail caller": "_[t]", "Kernel": "_[k]", "JIT": "_[j]"}
ARC_MARKS = {"cycle": "recursive", "inlined": "inlined", "tail": r"\(tail call\)"}

READ_TABLE = """(() => {
    const [port, found] = [document.getElementById("table"), {}];
    for (let top = 0; top < port.scrollHeight; top += 120) {
        port.scrollTop = top;
        port.dispatchEvent(new Event("scroll"));
        for (const { cells } of port.querySelectorAll("tr[aria-selected]"))
            found[cells[0].title.split("\\n")[0]] =
                [...cells].slice(1).filter(c => !c.matches(".wide-only")).map(c => c.title || c.textContent);
    }
    return found;
})()"""

READ_COLUMN = """((id, across) => {
    const [port, tooltip, found] = [document.getElementById(id), document.getElementById("tooltip"), []];
    const { left, top } = port.getBoundingClientRect();
    port.scrollTop = 0;
    for (let depth = 0; depth < 12; depth++) {
        const place = { clientX: left + across * port.clientWidth, clientY: top + (depth + 0.5) * 19 };
        port.querySelector("canvas").dispatchEvent(new MouseEvent("mousemove", place));
        if (tooltip.hidden || tooltip.textContent.includes("small frame")) break;
        const [name, ...more] = [...tooltip.querySelectorAll("h3, .signature")].map(e => e.textContent).reverse();
        const kind = tooltip.querySelector("p:not(.signature)").textContent.split(" · ").at(-1);
        found.push([name, kind, tooltip.querySelector("span").textContent]);
    }
    port.querySelector("canvas").dispatchEvent(new MouseEvent("mouseleave"));
    return found;
})"""


def perf_script(samples: Iterable[Sample]) -> str:
    def frame(name: str) -> str:
        return f"\t1000 {name[:-4]} ({MODULES[name[-4:]]})\n" if name[-4:] in MODULES else f"\t1000 {name} (/app)\n"

    return "".join(
        f"{name} {pid}/{tid} {100 + second:.6f}: {amount} {event}:\n{''.join(map(frame, reversed(frames)))}\n"
        for name, pid, tid, second, event, amount, frames in sorted(samples, key=lambda sample: sample[3])
    )


def random_frames(chance: random.Random, marks: Iterable[str]) -> list[str]:
    """Few functions, so that there is every kind of recursion."""
    kinds = ["", "", *marks]
    return ["main", *(f"f{chance.randrange(9)}{chance.choice(kinds)}" for _ in range(chance.randrange(6)))]


def random_samples(chance: random.Random) -> list[Sample]:
    tasks = [("cc", 10, 10), ("cc", 20, 20), ("cc", 20, 21), ("ld", 30, 30)]
    return [(*chance.choice(tasks), chance.random() * 2 * bool(i), chance.choice(["cycles", "page-faults"]),
             chance.randint(1, 999), random_frames(chance, ["_[i]"])) for i in range(120)]


def random_callgrind(chance: random.Random) -> str:
    """Arcs between any functions, with costs that need not add up, as in other tools' files."""
    text = "events: Ir D1mr\nfl=a.c\n"

    def costs(most: int) -> str:
        return f"{chance.randint(1, 5)} {chance.randint(1, most)} {chance.randint(0, most // 10)}\n"

    for process, caller in itertools.product((10, 20), range(9)):
        text += f"# truestack task: {process}\t{process}\tapp\tapp\tapp -n {process}\n" * (caller == 0)
        text += f"fn=f{caller}\n{costs(500)}{costs(500)}"
        for _ in range(chance.randrange(4)):
            tail = "# truestack tail\n" * (chance.random() < 0.3)
            text += f"cfn=f{chance.randrange(9)}\n{tail}calls={chance.randint(1, 99)} 1\n{costs(1500)}"
    return text


def numbers(text: str) -> list[int]:
    return [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", text)]


class Comparer:
    """One choice of metric, threads and range: `options` for the text, and `choices` for the open page."""

    def __init__(self, case: Any, browser: Browser, profile: Path, options: list[str], choices: dict[str, str]):
        self.equal, self.browser, self.profile = case.assertEqual, browser, profile
        self.options, self.choices = options, choices
        self.json = json.loads(self.report("json"))

    def report(self, form: str, *options: object) -> str:
        return str(truestack("report", self.profile, "-f", form, *self.options, *options).stdout)

    def go(self, **more: str) -> None:
        self.browser.evaluate(f"location.hash = {json.dumps(urlencode({**self.choices, **more}))}")
        self.browser.settle()

    def check_table(self) -> None:
        self.go()
        self.equal(numbers(self.browser.texts("#summary")[0])[0], self.json["total"])
        ours = {name: numbers(" ".join(cells)) for name, cells in self.browser.evaluate(READ_TABLE).items()}
        theirs = {f["name"]: [f[key] for key in ("self", "inclusive", "calls") if f[key] is not None]
                  for f in self.json["functions"] if f["inclusive"] or f["calls"]}
        self.equal(ours, theirs)
        whole = [float(text.split("%")[0]) for text in self.browser.texts("#quality")]
        self.equal([abs(share - 100 * self.json["whole"] / self.json["total"]) <= 0.1 for share in whole],
                   [] if self.json["whole"] is None else [True])

    def check_arcs(self, name: str) -> None:
        self.go(function=name)
        ours = {}
        for title, classes in self.browser.each(".arc", "[e.firstChild.textContent, e.getAttribute('class')]"):
            pair, figures = title.split("\n")
            ours[pair] = numbers(figures), [mark in classes for mark in ARC_MARKS]
        entry = next(part for part in self.report("graph").split("\n\n") if re.search(rf"  \[\d+\] {name}\b", part))
        marks = {f"{other} → {name}" if arrow == "<" else f"{name} → {other}": rest
                 for arrow, other, rest in re.findall(r" ([<>]) (.+?) \[\d+\](.*)", entry)}
        theirs = {}
        for arc in self.json["arcs"]:
            if name in (arc["caller"], arc["callee"]):
                pair = f"{arc['caller']} → {arc['callee']}"
                counts = [count for count in (arc["calls"], arc.get("tail_calls") or None) if count is not None]
                marked = [bool(re.search(words, marks[pair])) for words in ARC_MARKS.values()]
                theirs[pair] = [arc["inclusive"], *counts], marked
        self.equal(ours, theirs)
        self.equal(bool(self.browser.texts(".centre .loop")), "<cycle" in entry)

    def check_flames(self, port: str, stacks: Iterable[tuple[Iterable[str], int]], across: Iterable[float]) -> None:
        totals: Counter[tuple[str, ...]] = Counter()
        for stack, weight in stacks:
            frames = tuple(stack)
            totals.update({frames[: depth + 1]: weight for depth in range(len(frames))})
        has_marks = any(path[-1][-4:] in MARKS.values() for path in totals)
        for column in self.browser.evaluate(f"{list(across)}.map(across => {READ_COLUMN}('{port}', across))"):
            path = tuple(name + (MARKS.get(kind, "") if has_marks else "") for name, kind, _ in column)
            self.equal([numbers(figures)[0] for _, _, figures in column],
                       [totals[path[: depth + 1]] for depth in range(len(path))], path)
            self.equal(bool(column), True)

    def check_stacks(self, name: str, chance: random.Random) -> None:
        plain = folded(self.report("folded")).items()
        across = [chance.uniform(0.01, 0.99) for _ in range(3)]
        self.go(function=name, tab="callers", search=f"^{name}$")
        marked = folded(self.report("folded", "--marks")).items()
        self.check_flames("flame", ((("all", *stack), weight) for stack, weight in marked), across)
        holding = [(stack[stack.index(name)::-1], weight) for stack, weight in plain if name in stack]
        self.check_flames("callers", holding, across)
        share = float(self.browser.texts("#matched")[0].split("%")[0])
        self.equal(abs(share - 100 * sum(weight for _, weight in holding) / self.json["total"]) <= 0.1, True)
        self.go(inverted="1")
        self.check_flames("flame", ((("all", *stack[::-1]), weight) for stack, weight in plain), across)

    def check_source(self, name: str) -> None:
        text = self.report("annotate", "--min-percent", 0)
        width = next(line for line in text.splitlines() if "Inclusive" in line).index("Self") + len("Self  ")
        parts = [part.splitlines() for part in text.split("\n\n")]
        entry = next(part for part in parts if part[0][2 * width :].split("  ")[0] == name)
        theirs = []
        for line in entry[1:]:
            own, whole = (numbers(line[at : at + width].partition("%")[2]) for at in (0, width))
            if own or whole:
                theirs.append([line[2 * width :].split()[0], (own or [0])[0], (whole or own)[0]])
        self.go(function=name, tab="source", code="both")
        cells = "[2, 0, 1].map(i => e.cells[i].title || e.cells[i].textContent)"
        rows = self.browser.each("#source tr:has(.share)", cells)
        ours = [[place, *numbers(own), *numbers(whole)] for place, own, whole in rows if whole != "0"]
        self.equal(sorted(ours), sorted(theirs))
        inclusive = next(f["inclusive"] for f in self.json["functions"] if f["name"] == name)
        self.equal([row for row in ours if row[2] > inclusive], [])
