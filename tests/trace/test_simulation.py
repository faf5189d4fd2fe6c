"""Caches and branch predictors, against a plain model of them and against Callgrind."""

import json
import random
import re
import unittest
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

from harness import run, truestack
from tracing import EVENTS, PROGRAMS, SIMULATE, SPELT_OUT, Events, TraceCase

Shape = tuple[int, int, int]
SHAPES: list[tuple[Shape, Shape, Shape]] = [
    ((256, 2, 32), (512, 2, 32), (2048, 4, 64)), ((128, 1, 64), (256, 1, 64), (1024, 1, 64)),
    ((256, 4, 64), (768, 12, 64), (3072, 3, 32)), ((512, 2, 16), (1024, 4, 128), (1 << 20, 8, 64))]
ROUNDS, FAR = 60, 4 << 20


class Cache:
    def __init__(self, shape: Shape) -> None:
        size, self.ways, self.line = shape
        self.sets: list[list[int]] = [[] for _ in range(size // self.ways // self.line)]

    def misses(self, address: int, size: int) -> bool:
        missed = False
        for line in range(address // self.line, (address + size - 1) // self.line + 1):
            lines = self.sets[line % len(self.sets)]
            missed |= line not in lines
            lines[:] = [line, *(other for other in lines if other != line)][:self.ways]
        return missed


class Model:
    """Callgrind's manual, in the plainest way."""

    def __init__(self, shapes: tuple[Shape, Shape, Shape]) -> None:
        self.i1, self.d1, self.ll = map(Cache, shapes)
        self.counters: Counter[tuple[int, int]] = Counter()
        self.targets: dict[int, int] = {}
        self.history = self.pc = 0
        self.at: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def access(self, kind: str, address: int, size: int) -> None:
        self.at[self.pc][kind] += 1
        if (self.i1 if kind == "Ir" else self.d1).misses(address, size):
            self.at[self.pc][f"{kind[0]}1m{kind[1]}"] += 1
            self.at[self.pc][f"{kind[0]}Lm{kind[1]}"] += self.ll.misses(address, size)

    def branch(self, taken: bool) -> None:
        index = (self.history, self.pc % 128)
        self.at[self.pc].update(Bc=1, Bcm=int((self.counters[index] >= 2) != taken))
        self.counters[index] = max(0, min(3, self.counters[index] + (1 if taken else -1)))
        self.history = (2 * self.history + taken) % 128

    def indirect(self, target: int) -> None:
        self.at[self.pc].update(Bi=1, Bim=int(self.targets.get(self.pc % 512) != target))
        self.targets[self.pc % 512] = target


class Program:
    """A random loop. Each instruction comes with what it does to the model, and may give the next one's index."""

    def __init__(self, seed: int, shapes: tuple[Shape, Shape, Shape]) -> None:
        self.choose, self.model = random.Random(seed), Model(shapes)
        self.code: list[tuple[str, Callable[[], int | None]]] = []
        self.symbols: dict[str, int] = {}
        self.state, self.rounds, self.repeats = seed + 1, ROUNDS, 0
        self.add(f"lea stack(%rip), %rsp; .L: mov ${self.state}, %ebx; .L: mov ${ROUNDS}, %r12d")
        top = len(self.code)
        for _ in range(40):
            self.choose.choice([self.access, self.access, self.branch, self.call, self.string, self.stir])()
        self.add("dec %r12d")
        self.add(f"jnz i{top}", lambda: self.loop(top))
        self.add("mov $60, %eax; .L: xor %edi, %edi; .L: syscall")
        self.end = len(self.code)

    def add(self, text: str, effect: Callable[[], int | None] = lambda: None) -> None:
        self.code += [(part, effect) for part in text.split("; .L: ")]

    def loop(self, top: int) -> int | None:
        self.rounds -= 1
        self.model.branch(self.rounds > 0)
        return top if self.rounds else None

    def stir(self) -> None:
        self.add("imul $1103515245, %ebx, %ebx")
        self.add("add $12345, %ebx", lambda: setattr(self, "state", (self.state * 1103515245 + 12345) % 2**32))

    def access(self) -> None:
        reg = self.choose.choice(["rax", "rcx", "rsi", "r10", "r11"])
        offset = self.choose.randrange(600) + self.choose.choice([0, 0, FAR])  # FAR lines share a slot of the index.
        text, size, kinds = self.choose.choice([
            ("mov {}, %rdx", 8, ["Dr"]), ("movb $1, {}", 1, ["Dw"]), ("adcl $1, {}", 4, ["Dw"]),
            ("movups {}, %xmm0", 16, ["Dr"]), ("cmovz {}, %edi", 4, ["Dr"])])
        self.add(f"movzbq %bl, %{reg}")
        self.add(text.format(f"data + {offset}(%{reg}, %{reg}, 4)"),
                 lambda: self.model.access(kinds[0], self.symbols["data"] + offset + 5 * (self.state % 256), size))

    def branch(self) -> None:
        bit, after = 1 << self.choose.randrange(4, 20), len(self.code) + 4

        def decide() -> int | None:
            self.model.branch(bool(self.state & bit))
            return after if self.state & bit else None

        self.add(f"test ${bit}, %ebx")
        self.add(f"jnz i{after}", decide)
        self.access()

    def call(self) -> None:
        first = len(self.code) + 5

        def call() -> int:
            self.model.access("Dr", self.symbols[f"t{first}"] + (self.state & 8), 8)
            self.model.access("Dw", self.symbols["stack"] - 8, 8)
            self.model.indirect(self.symbols[f"i{first + (self.state & 8) // 8}"])
            return first + (self.state & 8) // 8

        self.add("mov %ebx, %eax; .L: and $8, %eax")
        self.add(f"call *t{first}(%rax); .data; t{first}: .quad i{first}, i{first + 1}; .text", call)
        self.add(f"jmp i{first + 2}", lambda: first + 2)
        self.add("ud2")
        self.add("nop")
        self.add("ret", lambda: self.model.access("Dr", self.symbols["stack"] - 8, 8) or first - 2)

    def string(self) -> None:
        count, source, target = self.choose.randrange(40), self.choose.randrange(900), self.choose.randrange(900)
        suffix, size = self.choose.choice([("b", 1), ("l", 4), ("q", 8)])
        own = len(self.code) + 3

        def iterate() -> int | None:
            done, self.repeats = self.repeats, (self.repeats + 1) % (count + 1)
            self.model.branch(done < count)
            if done == count:
                return None
            self.model.access("Dr", self.symbols["data"] + source + done * size, size)
            self.model.access("Dw", self.symbols["data"] + target + done * size, size)
            return own

        self.add(f"mov $data + {source}, %esi; .L: mov $data + {target}, %edi; .L: mov ${count}, %ecx")
        self.add(f"rep movs{suffix}", iterate)

    def source(self) -> str:
        return "\n".join([
            ".text; .globl _start; .type _start, @function; _start:",
            *(f"i{index}: {text}" for index, (text, _) in enumerate(self.code)),
            f"i{self.end}: .size _start, . - _start", f".bss; .zero 64; stack: data: .zero {FAR + 4096}",
            '.section .note.GNU-stack, "", @progbits', ""])

    def expected(self, built: Path) -> dict[int, Counter[str]]:
        listed = map(str.split, run("nm", built).stdout.splitlines())
        self.symbols = {name: int(address, 16) for address, _, name in listed}
        index = 0
        while index < self.end:
            self.model.pc = self.symbols[f"i{index}"]
            self.model.access("Ir", self.model.pc, self.symbols[f"i{index + 1}"] - self.model.pc)
            following = self.code[index][1]()
            index = index + 1 if following is None else following
        return {address: +costs for address, costs in self.model.at.items()}


def cache_options(shapes: tuple[Shape, Shape, Shape]) -> list[str]:
    return [f"--{name}={size},{ways},{line}" for name, (size, ways, line) in zip(("I1", "D1", "LL"), shapes)]


class Simulation(TraceCase):
    CACHES = cache_options(((4096, 4, 64), (8192, 4, 64), (1 << 18, 8, 64)))

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.program = cls.compile("memory", "-O2", "-g", "-static", PROGRAMS / "memory.c")

    def events(self, program: Path, *options: object) -> Events:
        truestack("trace", f"--callgrind-out-file={self.folder}/ours", *SIMULATE, *SPELT_OUT, *options, program)
        return Events(self.folder / "ours")

    def test_each_instruction_of_a_random_program_costs_what_a_plain_model_says(self) -> None:
        for seed in range(8):
            with self.subTest(seed):
                shapes = SHAPES[seed % len(SHAPES)]
                program = Program(seed, shapes)
                (self.folder / "random.s").write_text(program.source())
                built = self.compile("random", "-nostdlib", "-static", self.folder / "random.s")
                self.assertEqual(dict(self.events(built, *cache_options(shapes)).at), program.expected(built))

    def test_functions_and_jumps_cost_what_they_do_under_callgrind(self) -> None:
        options = (*self.CACHES, "--collect-jumps=yes")
        ours = self.events(self.program, *options)
        run("valgrind", "--tool=callgrind", f"--callgrind-out-file={self.folder}/theirs", *SIMULATE, *SPELT_OUT,
            *options, self.program)
        theirs = Events(self.folder / "theirs")
        for name in ("by_rows", "by_columns", "guess", "dispatch", "clear", "measure"):
            for event in EVENTS:
                exact = event in ("Ir", "Dr", "Dw", "Bc", "Bi")
                self.assertAlmostEqual(ours.own[name][event], theirs.own[name][event], msg=f"{name} {event}",
                                       delta=0 if exact else 8 + theirs.own[name][event] / 100)
        self.assertGreater(ours.own["by_columns"]["D1mr"], 10 * ours.own["by_rows"]["D1mr"])
        listed = re.findall(r"(\w+) (\w+) . guess", run("nm", "-S", self.program).stdout)
        start, size = (int(word, 16) for word in listed[0])
        jumps = [{jump: count for jump, count in (+file.jumps).items() if start <= jump[0] < start + size}
                 for file in (ours, theirs)]
        self.assertEqual(jumps[0], jumps[1])
        self.assertTrue(jumps[0])

    def test_every_event_of_an_arc_is_that_of_its_callee_and_all_below(self) -> None:
        dynamic = self.compile("dynamic", "-O2", PROGRAMS / "memory.c")
        with_stacks = ("--stacks", "-o", self.folder / "stacks.pb.gz")
        for options in ((), with_stacks):
            events = self.events(dynamic, *self.CACHES, *options)
            for caller, name in (("main", "by_columns"), ("main", "dispatch"), ("main", "measure")):
                below = sum((costs for (source, _), costs in events.arcs.items() if source == name), Counter())
                self.assertEqual(events.arcs[caller, name], events.own[name] + below, name)
        for event in ("Ir", "D1mr", "Bcm"):
            stacks = truestack("report", "-f", "folded", "--event", event, self.folder / "stacks.pb.gz").stdout
            self.assertEqual(sum(int(line.split()[-1]) for line in stacks.splitlines()), events.total[event])

    def test_the_caches_stay_warm_while_collection_is_off(self) -> None:
        whole = self.events(self.program, *self.CACHES)
        part = self.events(self.program, *self.CACHES, "--toggle-collect=guess")
        self.assertEqual(part.total, whole.own["guess"])

    def test_one_simulation_gives_only_its_own_events(self) -> None:
        both = self.events(self.program, *self.CACHES).own["dispatch"]
        for options, names in ((self.CACHES, EVENTS[:9]), (["--branch-sim=yes"], EVENTS[:1] + EVENTS[9:])):
            truestack("trace", "-o", self.folder / "one", *SPELT_OUT, *options, self.program)
            expected = +Counter({name: both[name] for name in names})
            self.assertEqual(Events(self.folder / "one").own["dispatch"], expected)

    def test_callgrind_annotate_and_report_show_every_event(self) -> None:
        path = self.folder / "annotated"
        truestack("trace", f"--callgrind-out-file={path}", *SIMULATE, self.program)
        self.assertIn(" ".join(EVENTS), run("callgrind_annotate", path).stdout)
        metrics = json.loads(truestack("report", "-f", "json", path).stdout)["metrics"]
        self.assertEqual([metric["name"] for metric in metrics], [*EVENTS, "CEst"])

    def test_a_cache_that_cannot_be_is_refused(self) -> None:
        for option, cause in (("--D1=32768,8", "SIZE,WAYS,LINE"), ("--LL=3000000,8,64", "power of two"),
                              ("--I1=32768,8,8", "line"), ("--I1=32768,0,64", "ways")):
            self.assertIn(cause, truestack("trace", option, "true", status=125, cwd=self.folder).stderr)


if __name__ == "__main__":
    unittest.main()
