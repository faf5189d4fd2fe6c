"""Runs `truestack trace` and reads what it wrote."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from harness import BUILD, SOURCE, Case, run, truestack

PROGRAMS = SOURCE / "tests/trace/programs"


def work(count: int) -> int:
    """The instructions that the test programs' work(count) runs."""
    return 2 * count + 1


class Graph:
    """A call graph, by function names."""

    def __init__(self, path: Path) -> None:
        report = json.loads(truestack("report", "-f", "json", path).stdout)
        self.path = path
        self.total: int = report["total"]
        self.functions: list[dict[str, Any]] = report["functions"]
        self.own: Counter[str] = Counter()
        self.inclusive: Counter[str] = Counter()
        self.calls: Counter[str] = Counter()
        for function in self.functions:
            self.own[function["name"]] += function["self"]
            self.inclusive[function["name"]] += function["inclusive"]
            self.calls[function["name"]] += function["calls"]
        self.arcs = {(arc["caller"], arc["callee"]): (arc["calls"], arc["inclusive"]) for arc in report["arcs"]}
        self.output = self.errors = ""

    def callers(self, callee: str) -> dict[str, int]:
        return {caller: calls for (caller, to), (calls, _) in self.arcs.items() if to == callee}

    def below(self, caller: str) -> int:
        """The inclusive cost of the arcs that leave a function."""
        return sum(cost for (source, _), (_, cost) in self.arcs.items() if source == caller)

    def instructions(self) -> Counter[int]:
        """The count at each address, for a program that is one file."""
        counts: Counter[int] = Counter()
        address, is_call = 0, False
        for line in self.path.read_text().splitlines():
            if line[:1] in tuple("0+-*"):
                position, _, cost = line.split()
                address = address + int(position, 0) if line[0] in "+-" else int(position, 0)
                counts[address] += 0 if is_call else int(cost)
            is_call = line.startswith("calls=")
        return +counts


EVENTS = ["Ir", "Dr", "Dw", "I1mr", "D1mr", "D1mw", "ILmr", "DLmr", "DLmw", "Bc", "Bcm", "Bi", "Bim"]
SIMULATE = ("--cache-sim=yes", "--branch-sim=yes")
SPELT_OUT = ("--compress-strings=no", "--compress-pos=no", "--dump-instr=yes", "--dump-line=no")


class Events:
    """Every event of a Callgrind file, ours or Callgrind's, that was written with SPELT_OUT."""

    def __init__(self, path: Path) -> None:
        self.at: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self.own: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.arcs: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.total: Counter[str] = Counter()
        self.jumps: Counter[tuple[int, int, str]] = Counter()
        names: list[str] = []
        function = callee = before = ""
        for line in path.read_text().splitlines():
            if line.startswith("events:"):
                names = line.split()[1:]
            elif line.startswith("fn="):
                function = line[3:].split("'")[0]
            elif line.startswith("cfn="):
                callee = line[4:].split("'")[0]
            elif line.startswith("0x"):
                address = int(line.split()[0], 16)
                costs = +Counter(dict(zip(names, map(int, line.split()[1:]))))
                if before.startswith("calls="):
                    self.arcs[function, callee].update(costs)
                elif before.startswith(("jump=", "jcnd=")):
                    counts, target = before[5:].split()[:2]
                    self.jumps[address, int(target, 16), "taken"] += int(counts.split("/")[0])
                else:
                    for counter in (self.at[address], self.own[function], self.total):
                        counter.update(costs)
            before = line


class TraceCase(Case):
    def trace(self, *command: object, options: tuple[object, ...] = (), **keywords: Any) -> Graph:
        """Traces a command, and checks what must hold of every graph."""
        path = self.folder / "trace.callgrind"
        result = truestack("trace", "-o", path, *options, "--", *command, **keywords)
        graph = Graph(path)
        graph.output, graph.errors = result.stdout, result.stderr
        self.assertEqual(sum(graph.own.values()), graph.total)
        self.assertLessEqual(max((function["inclusive"] for function in graph.functions), default=0), graph.total)
        return graph

    def stepped(self, *command: object, status: int = 0) -> Counter[int]:
        """The count at each address, by single-stepping the command in an empty environment."""
        path = self.folder / "steps"
        run(BUILD / "tests/tool_trace_step", path, *command, env={}, status=status)
        lines = (line.split() for line in path.read_text().splitlines())
        return Counter({int(address, 16): int(count) for address, count in lines})

    def assert_closed(self, graph: Graph, *names: str) -> None:
        """Nothing is charged to these functions but their own instructions and their calls."""
        for name in names:
            self.assertEqual(graph.inclusive[name], graph.own[name] + graph.below(name), name)
