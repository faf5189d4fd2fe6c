"""`truestack depth`, against painted stacks, the compiler's figures and assembly of known depth."""

import json
import unittest
from pathlib import Path
from typing import Any

from firmware_targets import ARM, CORES
from harness import NATIVE, TARGETS, Case, Target, run, truestack
from random_calls import program
from true_extents import strip

PROGRAMS = Path(__file__).parent / "programs"
ROOTS_IN_A_FILE = 16


def depths(*arguments: object) -> dict[str, Any]:
    return {root["name"]: root for root in json.loads(truestack("depth", "--json", *arguments).stdout)}


class Painted(Case):
    def check(self, seed: int, target: Target, runner: list[str], *flags: str) -> None:
        text, roots = program(seed, ROOTS_IN_A_FILE)
        (self.folder / "random.c").write_text(text)
        level = ["-O1", "-O2", "-Os"][seed % 3]
        built = self.compile("random", self.folder / "random.c", level, "-I", PROGRAMS, *flags, target=target)
        painted = dict(zip(roots, (int(line, 16) for line in run(*runner, built).stdout.split()), strict=True))
        found = depths(built, "root_*")
        for root, is_reachable in roots.items():
            self.assertIsNotNone(found[root]["bytes"], found[root])
            self.assertGreaterEqual(found[root]["bytes"], painted[root], found[root])
            self.assertEqual(sum(found[root]["frames"]), found[root]["bytes"])
            if is_reachable and target.name != "ppc64":  # There, tables hold descriptors, and count as any pointer.
                self.assertLessEqual(found[root]["bytes"], painted[root] * 1.05, found[root])
        if target.name.startswith("ppc"):  # Only its name shows that no pointer call reaches main.
            return
        listed = json.loads(truestack("functions", "--json", built, "root_*").stdout)
        stripped = depths(strip(target, built), *(hex(function["address"]) for function in listed))
        self.assertEqual([root["bytes"] for root in stripped.values()], [found[f["name"]]["bytes"] for f in listed])

    def test_linux_programs_stay_within_their_bounds_and_come_close(self) -> None:
        for seed, target in enumerate(TARGETS.values()):
            with self.subTest(target.name):
                self.check(seed, target, target.runner, "-fno-stack-protector")

    def test_firmware_stays_within_its_bounds_and_comes_close(self) -> None:
        for seed, (core, (target, flags)) in enumerate(CORES.items(), 100):
            if core != "rv32e":  # It has no register for the number of a system call.
                with self.subTest(core):
                    bare = ["-nostdlib", "-ffreestanding", "-Wl,--no-relax,-Ttext=0x10000", "-lgcc"]
                    bare += ["-msmall-data-limit=0"] * (target != ARM)  # Small constants go among variables.
                    self.check(seed, target, [f"qemu-{target.qemu}"], *flags, *bare)

    def test_each_frame_of_firmware_is_what_the_compiler_reports(self) -> None:
        (self.folder / "random.c").write_text(program(7, 4)[0])
        for core in "cortex-m0", "cortex-m4f", "rv32imac":
            target, flags = CORES[core]
            flags = [flag for flag in flags if flag != "-msave-restore"]
            self.compile("frames.o", "-c", "-O2", "-ffreestanding", "-fstack-usage", "-I", PROGRAMS,
                         self.folder / "random.c", *flags, target=target)
            rows = [line.split() for line in (self.folder / "frames.su").read_text().splitlines()]
            reported = {row[0].split(":")[-1]: int(row[1]) for row in rows}
            leaves = depths(self.folder / "frames.o", "leaf_*")
            self.assertEqual({name: leaf["bytes"] for name, leaf in leaves.items()},
                             {name: size for name, size in reported.items() if name.startswith("leaf_")}, core)


class Assembly(Case):
    def assembled(self, text: str, target: Target = NATIVE, *flags: str) -> Path:
        (self.folder / "code.s").write_text(text.replace(";", "\n") + "\n")
        return self.compile("code", self.folder / "code.s", "-nostdlib", "-static", *flags, target=target)

    def x86(self, **functions: str) -> Path:
        text = ".globl _start; _start: hlt;"
        for name, body in functions.items():
            text += f".text; .type {name}, @function; {name}: {body}; .text; .size {name}, . - {name};"
        return self.assembled(text)

    def test_frames_that_dataflow_cannot_measure_exactly_still_have_bounds(self) -> None:
        found = depths(self.x86(
            realigned="push %rbp; mov %rsp, %rbp; and $-64, %rsp; sub $128, %rsp; leave; ret",
            probed="lea -16384(%rsp), %r11; 1: sub $4096, %rsp; orq $0, (%rsp); cmp %r11, %rsp; jne 1b;"
                   "add $16384, %rsp; ret",
            red_zone="mov %rdi, -72(%rsp); ret",
            ping="test %edi, %edi; jne pong; ret",
            pong="push %rbx; pop %rbx; dec %edi; jmp ping",
        ), "realigned", "probed", "red_zone", "ping")
        self.assertEqual({name: root["bytes"] for name, root in found.items()},
                         {"realigned": 8 + 8 + 56 + 128, "probed": 8 + 16384, "red_zone": 8 + 72, "ping": 16})

    def test_a_far_call_whose_low_part_is_0_counts_its_callee(self) -> None:
        text = """.option norvc
            .globl caller; .type caller, %function
            caller: add sp, sp, -16; sd ra, (sp)
            1: auipc ra, 1; jalr ra, 0(ra)
            ld ra, (sp); add sp, sp, 16; ret
            .org 1b + 4096
            callee: add sp, sp, -320; add sp, sp, 320; ret
        """
        self.assertEqual(depths(self.assembled(text, TARGETS["riscv64"]), "caller")["caller"]["bytes"], 336)

    def test_what_has_no_bound_is_named_with_its_place(self) -> None:
        file = self.x86(
            outer="call recursive; ret",
            recursive="test %edi, %edi; je 1f; call recursive; 1: ret",
            grows="push %rbp; mov %rsp, %rbp; sub %rdi, %rsp; leave; ret",
            lost="push %rbx; add %rsi, %rdi; jmp *%rdi",
            junk="nop; .byte 6; ret",
        )
        found = depths(file, "outer", "grows", "lost", "junk")
        self.assertEqual({root["bytes"] for root in found.values()}, {None})
        self.assertEqual(found["outer"]["path"], ["outer", "recursive"])
        for root, function, words in [("outer", "recursive", "calls itself"), ("grows", "grows", "alloca"),
                                      ("lost", "lost", "not known"), ("junk", "junk", "not understood")]:
            [cause] = found[root]["unbounded"]
            self.assertEqual(cause["function"], function)
            self.assertRegex(cause["reason"], f"{words}.*, at 0x")

    def pointers(self) -> Path:
        return self.x86(
            dispatch="push %rbx; call *%rdi; pop %rbx; ret",
            small="ret; .data; .balign 8; .quad small",
            large="sub $800, %rsp; add $800, %rsp; ret",
            registers="mov $large, %eax; ret",
            never_taken="sub $8000, %rsp; add $8000, %rsp; ret",
        )

    def test_a_call_through_a_pointer_counts_every_function_whose_address_is_taken(self) -> None:
        found = depths(self.pointers(), "dispatch")["dispatch"]
        self.assertEqual((found["bytes"], found["path"]), (16 + 808, ["dispatch", "large"]))

    def test_a_file_of_calls_narrows_and_overrides(self) -> None:
        file, calls = self.pointers(), self.folder / "my calls é.txt"
        for text, expected in [("\ufeff# Only one.\r\n\r\ndispatch -> small  # Why.\r\n", 24), ("dis* ->", 16),
                               ("dispatch -> small\ndispatch -> never_taken,", 8024), ("large = 100", 116),
                               ("# Only one.\rdispatch -> small\r", 24)]:
            calls.write_bytes(text.encode())
            self.assertEqual(depths(file, "dispatch", "--calls", calls)["dispatch"]["bytes"], expected, text)
        for text, message in [("\ndispatch small", "txt:2: write"), ("\r\n\rdispatch small", "txt:3: write"),
                              ("#" * (8 << 20) + "\n", "limit of 8 MiB"),
                              ("dispatch -> smal", "txt:1: there is no function smal")]:
            calls.write_text(text)
            self.assertIn(message, truestack("depth", file, "--calls", calls, status=2).stderr)

    def test_a_file_that_is_no_elf_is_taken_for_a_raw_image_only_when_asked(self) -> None:
        self.assertIn("add --arch NAME", truestack("depth", __file__, status=2).stderr)

    def test_a_limit_gates_a_build(self) -> None:
        file = self.pointers()
        truestack("depth", file, "dispatch", "--limit", "824")
        self.assertIn("dispatch may take 824", truestack("depth", file, "dispatch", "--limit", "823", status=1).stderr)
        truestack("depth", self.x86(again="call again; ret"), "again", "--limit", "99999", status=1)
        truestack("depth", file, "absent", "--limit", "1", status=2)

    def test_imports_have_a_bound_only_with_their_file(self) -> None:
        (self.folder / "user.s").write_text(".globl user\nuser: push %rbx\ncall helper\npop %rbx\nret\n")
        (self.folder / "helper.s").write_text(".globl helper\nhelper: sub $40, %rsp\nadd $40, %rsp\nret\n")
        user = self.compile("user.o", "-c", self.folder / "user.s")
        library = self.compile("helper.so", "-shared", "-nostdlib", self.folder / "helper.s")
        self.assertIn("--with", depths(user)["user"]["unbounded"][0]["reason"])
        self.assertEqual(depths(user, "--with", library)["user"]["bytes"], 16 + 48)

    def test_vectors_and_tasks_are_the_roots_of_firmware_and_of_its_raw_image(self) -> None:
        file = self.assembled(
            """.syntax unified; .thumb; .word 0x20001000, reset, fault, fault; .fill 10, 4, 0; .word fault, tick
               .irp name, reset, fault, tick, task, xTaskCreate; .type \\name, %function; .endr; .globl reset
               reset: ldr r0, =0x20001000; mov sp, r0; sub sp, #24; ldr r0, =task; bl xTaskCreate; 1: b 1b; .ltorg
               fault: b fault
               tick: push {r4, lr}; bl xTaskCreate; pop {r4, pc}
               task: push {r4-r7, lr}; 1: b 1b
               xTaskCreate: push {r4, r5, r6, lr}; pop {r4, r5, r6, pc}""",
            ARM, "-mcpu=cortex-m0", "-Wl,-Ttext=0x8000000,-e,reset",
        )
        self.assertEqual([(name, root["kind"], root["bytes"]) for name, root in depths(file).items()],
                         [("reset", "entry", 40), ("tick", "handler", 24), ("fault", "handler", 0),
                          ("task", "task", 20)])
        image = self.folder / "flash.bin"
        run(ARM.tool("objcopy"), "-O", "binary", file, image)
        raw = depths("--arch", "cortex-m", "--base", "0x8000000", image)
        self.assertEqual([root["bytes"] for root in raw.values()], [40, 24, 0, 20])
        self.assertIn("--arch with one of", truestack("depth", "--base", "0", image, status=2).stderr)


if __name__ == "__main__":
    unittest.main()
