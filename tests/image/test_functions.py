"""`truestack functions`, against the assembler's labels, the compiler's figures and running copies."""

import json
import shutil
import unittest
import zlib
from pathlib import Path
from typing import Any

from harness import BUILD, NATIVE, SOURCE, TARGETS, TRUESTACK, Case, Target, run, truestack
from true_extents import score, strip, true_sizes

PROGRAMS = Path(__file__).parent / "programs"
Listing = dict[str, Any]


def listing(*arguments: object) -> list[Listing]:
    return json.loads(truestack("functions", "--json", *arguments).stdout)


def by_name(*arguments: object) -> dict[str, Listing]:
    return {function["name"]: function for function in listing(*arguments)}


def verdict(function: Listing) -> tuple[bool, int]:
    return function["movable"], function["alignment"]


class Extents(Case):
    maxDiff = None
    NAMES = """root untyped early_exit with_cold_part tail_owner tail_sharer jumper only_jumped_to falls
               fallen_into with_pool never_returns ends_in_call only_pointed_to""".split()

    def check(self, functions: list[Listing], marks: dict[str, int]) -> None:
        def span(name: str, end: str = "") -> list[int]:
            return [marks[name], marks[f"{end or name}_end"]]

        expected = {name: [span(name)] for name in self.NAMES}
        expected["early_exit"].append(span("before_entry"))
        expected["with_cold_part"].append(span("cold"))
        expected["tail_sharer"].append(span("shared_tail", "tail_owner"))
        names = {marks[name]: name for name in self.NAMES}
        self.assertEqual({names.get(f["address"], f["name"]): f["ranges"] for f in functions}, expected)

    def test_hard_cases_have_their_true_parts_with_bare_symbols_and_with_none(self) -> None:
        for target in TARGETS.values():
            flags = [PROGRAMS / "extents.S", "-static", "-nostdlib", "-Wl,-e,root"]
            marked = self.compile("marked", *flags, "-DMARKS", target=target)
            rows = [line.split() for line in run(target.tool("nm"), marked).stdout.splitlines()]
            marks = {row[2][5:]: int(row[0], 16) for row in rows if row[-1].startswith("mark_")}
            program = self.compile("extents", *flags, target=target)
            with self.subTest(target.name, symbols=True):
                self.check(listing(program), marks)
                self.assertEqual(listing(program, "alias"), listing(program, "untyped"))
            with self.subTest(target.name, symbols=False):
                self.check(listing(strip(target, program)), marks)

    def test_stripped_static_programs_are_taken_apart(self) -> None:
        for target in TARGETS.values():
            with self.subTest(target.name):
                source = SOURCE / "bench/programs/libc-user.c"
                program = self.compile("static", "-O2", "-static", "-w", source, "-lm", target=target)
                found = score(true_sizes(target, program), listing(strip(target, program)))
                self.assertGreaterEqual(found.f1, 0.99)
                self.assertGreaterEqual(found.exact, 0.97)

    def test_arm_code_after_a_table_is_not_taken_for_thumb(self) -> None:
        (self.folder / "table.s").write_text(
            """.syntax unified; .fpu neon; .thumb; .globl first; .type first, %function
               first: bx lr; .balign 16; 1: .short 19595, 38470, 7471, 11059, 21709, 32768, 32767, 128
               .arm; second: adr ip, 1b; vld1.16 {d0-d1}, [ip]; push {r4, lr}; add r0, r1; add r0, r2
               pop {r4, pc}; .size second, . - second\n"""
        )
        target = TARGETS["arm"]
        program = self.compile("table", self.folder / "table.s", "-static", "-nostdlib", "-Wl,-e,first", target=target)
        found = listing(strip(target, program))
        self.assertEqual([(f["size"], f["thumb"]) for f in found], [(2, True), (24, False)])

    def test_a_lookup_of_one_address_agrees_with_the_whole_listing(self) -> None:
        for target in NATIVE, TARGETS["arm"]:
            libc = run(target.tool("gcc"), "-print-file-name=libc.so.6").stdout.strip()
            tool = [BUILD / "tests/tool_image_extents", libc, "--hide-symbols", "--hide-tables"]
            parts = [line.split() for line in run(*tool).stdout.splitlines()][::-7]
            asked = "".join(f"{int(part[1], 16) - 1:x}\n" for part in parts)
            answers = [line.split() for line in run(*tool, "--ask", input=asked).stdout.splitlines()]
            agreeing = sum(answer[2] == part[2] for answer, part in zip(answers, parts))
            self.assertGreaterEqual(agreeing / len(parts), 0.99, target.name)

    def test_each_stub_is_found_alone_in_any_order(self) -> None:
        for target in TARGETS.values():
            for linking in "-static", "-pie" if target == NATIVE else "-no-pie":
                with self.subTest(target.name, linking=linking):
                    source = SOURCE / "bench/programs/libc-user.c"
                    program = self.compile("stubs", "-w", linking, source, "-lm", target=target)
                    tool = [BUILD / "tests/tool_image_extents", program]
                    stubs = [row for row in map(str.split, run(*tool).stdout.splitlines()) if row[4] == "1"][::-1]
                    answers = run(*tool, "--ask", input="".join(f"{row[0]}\n" for row in stubs)).stdout
                    self.assertEqual([line.split()[:2] for line in answers.splitlines()], [row[:2] for row in stubs])
                    self.assertTrue(stubs or linking == "-static")

    def test_cold_parts_of_compiled_code_join_their_parents(self) -> None:
        program = self.compile("cold", "-O2", "-static", "-w", SOURCE / "bench/programs/libc-user.c", "-lm")
        rows = [line.split() for line in run("nm", program).stdout.splitlines()]
        parents = {int(row[0], 16): row[2][:-5] for row in rows if row[-1].endswith(".cold")}
        starts = {(row[2], int(row[0], 16)) for row in rows if len(row) == 3}
        run("strip", program, "-o", self.folder / "cold.stripped")
        self.assertGreater(len(parents), 20)
        for file in program, self.folder / "cold.stripped":
            owners = {part[0]: f["address"] for f in listing(file) for part in f["ranges"][1:]}
            orphans = [name for cold, name in parents.items() if (name, owners.get(cold)) not in starts]
            self.assertLessEqual(len(orphans), 0 if file == program else len(parents) // 10, orphans)


class Moving(Case):
    def object_for(self, target: Target, *flags: str) -> Path:
        flags = ("-O2", "-fPIC", "-fno-stack-protector", "-c", *flags)
        return self.compile(f"{target.name}.o", PROGRAMS / "movable.c", *flags, target=target)

    def test_the_example_runs_its_copy(self) -> None:
        for target in TARGETS.values():
            with self.subTest(target.name):
                out = self.folder / target.name
                settings = [f"CC={target.tool('gcc')}", f"OUT={out}", f"TRUESTACK={TRUESTACK}"]
                run("make", "-C", SOURCE / "examples/copy-function", *settings)
                self.assertIn(f"gives {zlib.crc32(b'123456789'):08x}", run(*target.runner, out / "copy").stdout)

    def test_what_ties_a_function_to_its_address_is_found_in_objects_and_libraries(self) -> None:
        for target in TARGETS.values():
            unlinked = self.object_for(target)
            linked = self.compile("movable.so", "-shared", "-nostdlib", unlinked, target=target)
            for file in unlinked, linked:
                with self.subTest(target.name, file=file.name):
                    found = by_name(file)
                    for name in "moves_arithmetic", "moves_frame", "indirect", "grows":
                        self.assertEqual((found[name]["movable"], found[name]["blockers"]), (True, []), name)
                    for name in "calls", "reads_variable", "gives_string":
                        self.assertFalse(found[name]["movable"], name)
                        start, end = found[name]["ranges"][0]
                        self.assertTrue(all(start <= b["address"] < end for b in found[name]["blockers"]))
                    self.assertIn("call", [blocker["kind"] for blocker in found["calls"]["blockers"]])

    def test_frames_are_the_size_that_the_compiler_reports(self) -> None:
        for target in TARGETS.values():
            with self.subTest(target.name):
                red_zone = ["-mno-red-zone"] if target == NATIVE else []
                file = self.object_for(target, "-fstack-usage", *red_zone)
                rows = [line.split() for line in file.with_suffix(".su").read_text().splitlines()]
                reported, found = {row[0].split(":")[-1]: int(row[1]) for row in rows}, by_name(file)
                for name in "moves_frame", "indirect", "calls":
                    self.assertEqual(found[name]["frame"], reported[name], name)
                    self.assertFalse(found[name]["dynamic_frame"], name)
                self.assertTrue(found["grows"]["dynamic_frame"])

    def assembled(self, target: str, text: str) -> dict[str, Listing]:
        (self.folder / "code.s").write_text(text.replace(";", "\n") + "\n")
        return by_name(self.compile("code.o", "-c", self.folder / "code.s", target=TARGETS[target]))

    def test_literals_move_with_a_function_only_if_they_are_inside_it(self) -> None:
        found = self.assembled(
            "arm",
            """.syntax unified; .thumb; .irp name, outside, inside, plain; .type \\name, %function; .endr
               outside: ldr r0, =0x12345678; bx lr; .size outside, . - outside
               plain: bx lr; .size plain, . - plain
               inside: ldr r0, =0x12345678; bx lr; .ltorg; .size inside, . - inside""",
        )
        self.assertEqual([blocker["kind"] for blocker in found["outside"]["blockers"]], ["literal"])
        self.assertEqual(found["outside"]["parts"], ["body", "literal pool"])
        self.assertEqual((verdict(found["inside"]), verdict(found["plain"])), ((True, 4), (True, 2)))

    def test_data_inside_sets_the_alignment(self) -> None:
        paged = "nop; f: adrp x0, 1f; ldr w0, [x0, :lo12:1f]; ret; 1: .word 7; .size f, . - f"
        vector = "f: movaps 1f(%rip), %xmm0; ret; .balign 16; 1: .octa 7; .size f, . - f"
        self.assertEqual(verdict(self.assembled("aarch64", paged)["f"]), (True, 4096))
        self.assertEqual(verdict(self.assembled("x86-64", vector)["f"]), (True, 16))

    def test_absolute_addresses_of_itself_and_running_past_its_end_are_blockers(self) -> None:
        found = self.assembled(
            "x86-64",
            """.irp name, table, label, falls, last; .type \\name, @function; .endr
               table: and $1, %edi; jmp *3f(,%rdi,8); 1: inc %eax; 2: ret; .size table, . - table
               label: mov $4f, %eax; 4: ret; .size label, . - label
               falls: inc %eax; .size falls, . - falls
               last: ret; .size last, . - last
               .section .rodata; 3: .quad 1b, 2b""",
        )
        kinds = {name: [blocker["kind"] for blocker in function["blockers"]] for name, function in found.items()}
        self.assertEqual(kinds, {"table": ["jump table"], "label": ["own address"], "falls": ["falls out"], "last": []})

    def test_a_build_fails_with_the_reason_and_keeps_its_old_header(self) -> None:
        file, header = self.object_for(NATIVE), self.folder / "sizes.h"
        options = ["--require-movable", "--header", "-o", header]
        truestack("functions", file, "moves_*", *options)
        written = header.read_text()
        self.assertIn(f"#define TRUESTACK_SIZE_moves_frame {by_name(file)['moves_frame']['size']}\n", written)
        failure = truestack("functions", file, "calls", *options, status=1)
        self.assertRegex(failure.stderr, r"calls cannot be moved: at 0x\w+ .*call of elsewhere")
        self.assertEqual(header.read_text(), written)

    def test_archives_and_kernel_modules_are_listed_by_member_and_section(self) -> None:
        first, second = self.object_for(NATIVE, "-ffunction-sections"), self.folder / "second.o"
        shutil.copy(first, second)
        run("ar", "rc", self.folder / "both.a", first, second)
        run("ld", "-r", first, "-o", self.folder / "module.ko")
        found = listing(self.folder / "both.a", "calls")
        self.assertEqual([(f["file"].split("(")[-1], f["section"], f["address"]) for f in found],
                         [("x86-64.o)", ".text.calls", 0), ("second.o)", ".text.calls", 0)])
        self.assertEqual(by_name(self.folder / "module.ko")["calls"]["size"], found[0]["size"])

    def test_functions_are_sorted_and_picked(self) -> None:
        file = self.object_for(NATIVE)
        sizes = [function["size"] for function in listing(file, "--sort", "size")]
        self.assertEqual(sizes, sorted(true_sizes(NATIVE, file).values(), reverse=True))
        self.assertEqual(list(by_name(file, hex(by_name(file)["calls"]["address"] + 1))), ["calls"])
        self.assertRegex(truestack("functions", file, "calls").stdout, r"symbol +no \(1\) +calls\n.*call of elsewhere")
        self.assertIn("has no function absent", truestack("functions", file, "absent", status=2).stderr)
        self.assertIn("cannot sort by", truestack("functions", file, "--sort", "colour", status=2).stderr)

    def test_sizes_come_from_symbols_where_the_instruction_set_is_unknown(self) -> None:
        file = self.folder / "mips.o"
        run("clang", "--target=mips-linux-gnu", "-O2", "-c", PROGRAMS / "movable.c", "-o", file)
        result = truestack("functions", "--json", file)
        self.assertIn("sizes come from the symbols", result.stderr)
        found = json.loads(result.stdout)
        self.assertEqual({f["address"]: f["size"] for f in found}, true_sizes(NATIVE, file))
        self.assertEqual({f["movable"] for f in found}, {None})
        truestack("functions", file, "--require-movable", status=1)


if __name__ == "__main__":
    unittest.main()
