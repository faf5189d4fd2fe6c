"""Random programs: their results, counts and calls are the same traced as alone."""

import random
import unittest

from harness import run
from tracing import SIMULATE, TraceCase

REGISTERS = ["rax", "rcx", "rdx", "rsi", "rdi", "r8", "r10", "r11"]
CONDITIONS = ["z", "nz", "c", "nc", "s", "ns", "o", "p", "l", "ge", "a"]
FUNCTIONS, BLOCKS, FUEL = 6, 12, 400


class Writer:
    """Writes functions whose blocks branch anywhere, and that pass registers and flags freely.

    Loops and calls use up the fuel in memory, so the program ends. At the end it writes out its state."""

    def __init__(self, seed: int) -> None:
        self.choose = random.Random(seed)

    def operation(self) -> str:
        a, b, condition = *self.choose.sample(REGISTERS, 2), self.choose.choice(CONDITIONS)
        return self.choose.choice([
            f"add %{a}, %{b}", f"adc %{a}, %{b}", f"sbb $77, %{b}", f"cmp %{a}, %{b}", f"inc %{a}", f"rol $1, %{a}",
            f"lea 13(%{a}, %{b}, 4), %{a}", f"cmov{condition} %{a}, %{b}", f"bswap %{a}", f"xchg %{a}, %{b}", "cmc",
            f"add %{a}, word(%rip)", f"mov word(%rip), %{a}", f"mov %{a}, -16(%rsp); sub -16(%rsp), %{b}", "nop"])

    def if_fuel(self, action: str) -> str:
        return ("xchg fuel(%rip), %rcx; jrcxz 1f; lea -1(%rcx), %rcx; xchg fuel(%rip), %rcx;"
                f"{action}; jmp 2f; 1: xchg fuel(%rip), %rcx; 2:")

    def ending(self, function: int, block: int) -> str:
        later = f".L{function}_{self.choose.randint(block + 1, BLOCKS)}"
        anywhere = f".L{function}_{self.choose.randrange(BLOCKS)}"
        other = f"f{self.choose.choice([n for n in range(FUNCTIONS) if n != function])}"
        callee = f"f{self.choose.randrange(FUNCTIONS)}"
        condition, a = self.choose.choice(CONDITIONS), self.choose.choice(REGISTERS)
        return self.choose.choice([
            "", f"jmp {later}", f"lea {later}(%rip), %{a}; jmp *%{a}", *[f"j{condition} {later}"] * 6,
            f"j{condition} 3f; ret; 3:",
            *map(self.if_fuel, [
                f"j{condition} {anywhere}", f"jmp {anywhere}", f"call {callee}", f"call {callee}",
                f"lea {callee}(%rip), %{a}; call *%{a}", f"j{condition} {other}",
                f"lea {other}(%rip), %{a}; jmp *%{a}"])])

    def function(self, number: int) -> list[str]:
        lines = [f".type f{number}, @function", f"f{number}: nop"]
        for block in range(BLOCKS):
            lines += [f".L{number}_{block}:", *(self.operation() for _ in range(self.choose.randrange(4))),
                      self.ending(number, block)]
        return lines + [f".L{number}_{BLOCKS}: ret", f".size f{number}, . - f{number}"]

    def program(self) -> str:
        return "\n".join([
            ".text; .globl _start; .type _start, @function; _start:",
            *(f"mov ${self.choose.getrandbits(63)}, %{register}" for register in REGISTERS),
            f"4: {self.if_fuel('call f0; jmp 4b')}",
            *(f"mov %{register}, state + {8 * n}(%rip)" for n, register in enumerate(REGISTERS)),
            "mov $1, %eax; mov $1, %edi; lea word(%rip), %rsi; mov $end - word, %edx; syscall",
            "mov $60, %eax; xor %edi, %edi; syscall; .size _start, . - _start",
            *(line for number in range(FUNCTIONS) for line in self.function(number)),
            f".data; fuel: .quad {FUEL}; word: .quad 1; state: .zero 64; end:",
            '.section .note.GNU-stack, "", @progbits', ""])


class RandomPrograms(TraceCase):
    def test_they_run_and_count_as_they_do_alone(self) -> None:
        for seed in range(12):
            with self.subTest(seed):
                source = self.folder / "random.s"
                source.write_text(Writer(seed).program())
                program = self.compile("random", "-nostdlib", "-static", source)
                state = run(program, encoding="latin-1").stdout
                simulated = self.trace(program, options=("--stacks", *SIMULATE), encoding="latin-1")
                graph = self.trace(program, encoding="latin-1")
                self.assertEqual((graph.output, simulated.output), (state, state))
                steps = self.stepped(program)
                self.assertEqual(graph.instructions(), steps)
                self.assertEqual(graph.arcs, simulated.arcs)
                entries = {line.split()[2]: int(line.split()[0], 16) for line in run("nm", program).stdout.splitlines()}
                for name in (f"f{number}" for number in range(FUNCTIONS)):
                    self.assertEqual(graph.calls[name], steps[entries[name]], name)


if __name__ == "__main__":
    unittest.main()
