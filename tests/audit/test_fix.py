"""`truestack fix`, judged by the assembler, by `check` and by gdb."""

import os
import re
import shutil
import unittest
from pathlib import Path

import debugger
from harness import BUILD, NATIVE, SOURCE, TARGETS, Case, run, truestack

PROGRAMS = Path(__file__).parent / "programs"
DEMOS = {"x86-64": "demo-amd64.S", "arm": "demo-armhf.S", "aarch64": "demo-arm64.S", "ppc64le": "demo-ppc64el.S"}
DEMO_CALLERS = {
    "smooth": {"main"},
    "blur_row": {"smooth"},
    "sum_row": {"smooth"},
    "nest_outer": {"main"},
    "nest_middle": {"nest_outer"},
    "nest_inner": {"nest_middle"},
}
FRAMES_CALLERS = {
    "all_frames": {"main"},
    "leaf": {"by_table"},
    "shrink_wrapped": {"all_frames", "shrink_wrapped"},
} | dict.fromkeys("many_registers variable_frame aligned_frame large_frame floating by_table".split(), {"all_frames"})
NO_TABLES = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]


class Fixing(Case):
    def code_of(self, source, target):
        unlinked = self.compile("code.o", "-c", source, target=target)
        return unlinked, run(target.tool("objdump"), "-s", "-j", ".text", unlinked).stdout

    def fix(self, source, target=NATIVE, status=0):
        """Returns the new source and the report. The code must be the same, and pass `check`."""
        before, fixed = source.read_bytes(), self.folder / f"fixed{source.suffix}"
        report = truestack("fix", source, "--cc", target.tool("gcc"), "-o", fixed, status=status).stderr
        self.assertEqual(source.read_bytes(), before)
        _, original = self.code_of(source, target)
        unlinked, code = self.code_of(fixed, target)
        self.assertEqual(code, original)
        findings = truestack("check", unlinked, status=None).stdout
        self.assertEqual(bool(re.search(": (missing|wrong|symbol): ", findings)), bool(status), findings)
        return fixed, report

    def write(self, name, text):
        (self.folder / name).write_bytes(text.encode())
        return self.folder / name

    def bare_assembly(self, target, *flags):
        flags = ("-O2", "-S", "-fno-optimize-sibling-calls", *NO_TABLES, *flags)
        text = self.compile("frames.s", *flags, PROGRAMS / "frames.c", target=target).read_text()
        return self.write("bare.s", re.sub(r"(?m)^\s*\.size\s.*\n", "", text))

    def thrower(self):
        return self.write(
            "thrower.cc",
            '#include <cstdlib>\nextern "C" long all_frames(long);\nstatic int left;\n'
            'extern "C" long observe(long value) { if (!left--) throw 1; return value + 1; }\n'
            "int main(int count, char **) {\n"
            "    double half = count / 2.0, sum = 0; int caught = 0;\n"
            "    for (int round = 0; round < 22; round++, sum += half)\n"
            "        try { left = round; all_frames(count); } catch (int) { caught += count; }\n"
            "    return caught != 22 || sum != 11;\n}\n",
        )

    def wrong_stops(self, program, target, callers, *settings, listed=None):
        """The stops at which gdb's backtrace is wrong, or the registers that it recovers for main."""
        code = debugger.instructions(listed or program, target, ["main", *callers])
        stops = debugger.stops(program, target, list(code), *settings)
        self.assertEqual({code[stop["pc"]][0] for stop in stops}, {"main", *callers})
        self.assertGreater(len(stops), 0.8 * len(code))
        wrong, truth = [], None
        for stop in stops:
            function, names = code[stop["pc"]][0], [str(name).lstrip(".") for name in stop["names"]]
            if function == "main":
                truth = stop["registers"]
                continue
            linked = all(caller in callers.get(callee, ()) for callee, caller in zip(names, names[1:]))
            if names[0] != function or not linked or stop["registers"] != truth:
                wrong.append((code[stop["pc"]], names, stop["registers"], truth))
        return wrong


class Sources(Fixing):
    def test_gdb_is_right_at_every_instruction_of_the_demos(self):
        for name, file in DEMOS.items():
            with self.subTest(name):
                target, source = TARGETS[name], SOURCE / "examples/demo" / file
                fixed, report = self.fix(source, target)
                lines = iter(fixed.read_text().splitlines())
                self.assertTrue(all(line in lines for line in source.read_text().splitlines()))
                self.assertRegex(report, r"(?s)in nest_outer: the return address stays in.*prologue.*epilogue")
                program = self.compile("demo", "-static", PROGRAMS / "demo_main.c", fixed, target=target)
                self.assertEqual(self.wrong_stops(program, target, DEMO_CALLERS), [])

    def test_gdb_is_wrong_without_the_directives(self):
        target, source = TARGETS["aarch64"], SOURCE / "examples/demo/demo-arm64.S"
        program = self.compile("plain", "-static", PROGRAMS / "demo_main.c", source, target=target)
        self.assertNotEqual(self.wrong_stops(program, target, DEMO_CALLERS), [])

    def test_gdb_is_right_in_compiled_frames_on_every_target(self):
        for target in TARGETS.values():
            with self.subTest(target.name):
                fixed, _ = self.fix(self.bare_assembly(target, "-fno-pic"), target)
                flags = ["-static", "-fasynchronous-unwind-tables"]
                program = self.compile("frames", *flags, PROGRAMS / "frames_main.c", fixed, target=target)
                self.assertEqual(self.wrong_stops(program, target, FRAMES_CALLERS), [])

    def test_exceptions_pass_through_and_restore_registers(self):
        for name, flags in ("arm", "-marm"), ("arm", "-mthumb"), ("aarch64", "-mbranch-protection=pac-ret"):
            with self.subTest(flags):
                target = TARGETS[name]
                fixed, _ = self.fix(self.bare_assembly(target, flags), target)
                run(*target.runner, self.compile("throws", "-O2", self.thrower(), fixed, target=target, compiler="g++"))

    def test_arm_gets_the_directives_that_a_programmer_would_write(self):
        fixed, report = self.fix(SOURCE / "examples/demo/demo-armhf.S", TARGETS["arm"])
        found = re.findall(r"\.(?:save|vsave|pad|cantunwind).*", fixed.read_text())
        expected = [".save {r4, r5, r6, r7, r11, lr}", ".vsave {d8-d9}", ".pad #16", ".save {r4, r5}"]
        self.assertEqual(found, [*expected, ".cantunwind", ".cantunwind"])
        self.assertRegex(report, r"demo-armhf.S:\d+: note: in nest_middle: .ARM.exidx cannot describe it")

    def test_a_fixed_source_is_left_as_it_is(self):
        for name, file in DEMOS.items():
            once = self.write("once.S", self.fix(SOURCE / "examples/demo" / file, TARGETS[name])[0].read_text())
            self.assertEqual(self.fix(once, TARGETS[name])[0].read_text(), once.read_text())

    def test_sources_as_people_write_them(self):
        self.write("names.h", "#define SAVED %rbx\n#define MOVE(a, b) mov a, b\n")
        text = (
            '#include "names.h"\n/* é; push %rax\n */ .globl f; f: push SAVED; MOVE(%rdi,\n SAVED) # a; comment\n'
            "#ifdef ABSENT\n push %rax\n#else\n cmp $';', %al\n#endif\n"
            " .rept 2\n call g@PLT\n .endr\n lock\n incl (SAVED)\n pop SAVED /* two\nlines */\n rep; ret"
        )
        for newline in "\n", "\r\n":
            fixed, _ = self.fix(self.write("a b é.S", text.replace("\n", newline)))
            self.assertEqual(fixed.read_bytes().count(b"\n"), fixed.read_bytes().count(newline.encode()))

    def test_directives_go_inside_a_macro_where_they_hold_for_every_use(self):
        macros = ".macro save\n push %rbx\n push %rbp\n.endm\n#define RESTORE pop %rbp; pop %rbx\n"
        uses = "f: save\n call g\n RESTORE\n ret\nh: save\n call f\n RESTORE\n ret\n"
        fixed, _ = self.fix(self.write("macro.S", f"{macros}.globl f, h\n{uses}"))
        self.assertIn("push %rbx\n .cfi_def_cfa_offset 16\n .cfi_offset %rbx, -16\n push %rbp", fixed.read_text())
        # At different depths, only relative directives hold for both.
        deeper = "f: save\n save\n call g\n pop %rbp\n pop %rbx\n pop %rbp\n pop %rbx\n ret\n"
        scratch = (macros + deeper).replace("rbx", "rcx").replace("rbp", "rdx")
        fixed, _ = self.fix(self.write("relative.S", ".globl f\n" + scratch))
        self.assertIn("push %rcx\n .cfi_adjust_cfa_offset 8\n push %rdx", fixed.read_text())

    def test_a_macro_whose_uses_differ_is_reported_and_never_guessed(self):
        text = ".macro save a, b\n push \\a\n push \\b\n.endm\n.globl f, h\n"
        for name, first, second in ("f", "%rbx", "%rbp"), ("h", "%r12", "%r13"):
            text += f"{name}:\n save {first}, {second}\n call g\n pop {second}\n pop {first}\n ret\n"
        _, report = self.fix(self.write("macro.s", text), status=1)
        self.assertRegex(report, r"(?s)macro.s:7: note: in f: the uses of this macro need different.*fix NAME.o")
        findings = truestack("check", self.folder / "code.o", status=1).stdout
        self.assertRegex(findings, r"\A([^\n]*(missing: in .: no unwind table covers 2 instructions|abi)[^\n]*\n){4}\Z")

    def test_functions_that_a_macro_makes(self):
        target = TARGETS["arm"]
        macro = ".macro fn name, last\n.global \\name\n\\name: push {r4-%s, lr}\n bl g\n pop {r4-%s, pc}\n.endm\n"
        uses = ".macro two\n fn b, r6\n fn c, r10\n fn d, r8\n.endm\n"
        uses += ".global a\na: push {r4, lr}\n bl g\n pop {r4, pc}\n two\n"
        self.fix(self.write("same.S", macro % ("r10", "r10") + uses), target)
        repeated = macro % ("r10", "r10") + ".irp name, a, b\n fn \\name\n.endr\n.irp name, c, d\n fn \\name\n.endr\n"
        fixed, _ = self.fix(self.write("repeated.S", repeated), target)
        self.assertIn(".size \\name, .-\\name", fixed.read_text())
        # These cannot be described, and must not come under the entry of the function before them.
        uses = uses.replace(" fn b, r6\n fn c, r10\n fn d, r8", ".irp last, r6, r8, r10\n fn f\\last, \\last\n.endr")
        self.fix(self.write("differ.S", macro % ("\\last", "\\last") + uses), target, status=1)
        self.assertNotIn("wrong", truestack("check", self.folder / "code.o", status=1).stdout)

    def test_an_included_file_is_written_out_only_if_it_needs_directives(self):
        (self.folder / "sub").mkdir()
        self.write("sub/names.h", "#define SAVED %rbx\n")
        body = self.write("sub/body.h", '#include "names.h"\n push SAVED\n call g\n pop SAVED\n')
        before = body.read_text()
        fixed, report = self.fix(self.write("outer.S", '.globl f\nf:\n#include "sub/body.h"\n ret\n'))
        self.assertEqual(re.findall("#.*", fixed.read_text()), ['#include "sub/names.h"'])
        self.assertIn("body.h: note: it needs directives", report)
        self.assertEqual(body.read_text(), before)

    def test_code_that_only_a_computed_jump_reaches(self):
        text = ".globl f\nf: push %rbx\n lea 1f(%rip), %rbx\n add %rdi, %rbx\n jmp *%rbx\n ud2\n1: pop %rbx\n ret\n"
        self.fix(self.write("computed.s", text))
        rows = run("readelf", "--debug-dump=frames-interp", self.folder / "code.o").stdout
        self.assertRegex(rows, r"0+f rsp\+16 +c-16 +c-8 *\n0+10 rsp\+8 +u +c-8")

    def test_wrong_directives_are_replaced(self):
        text = (
            ".globl f\n.type f, @function\nf:\n .cfi_startproc\n push %rbx\n .cfi_adjust_cfa_offset 16\n"
            " xor %ebx, %ebx\n.size f, .-f\n pop %rbx\n ret\n .cfi_endproc\n"
        )
        fixed, report = self.fix(self.write("wrong.s", text))
        self.assertIn("is replaced", report)
        self.assertNotIn("adjust", fixed.read_text())

    def test_bad_input_loses_nothing(self):
        source, kept = self.write("bad.s", "f: frobnicate\n"), self.write("kept.s", "kept")
        self.assertRegex(truestack("fix", source, "-o", kept, status=2).stderr, "bad.s:1: Error.*--cc")
        self.assertIn("never changes its input", truestack("fix", kept, "-o", kept, status=2).stderr)
        self.assertIn("cannot run absent-cc", truestack("fix", source, "--cc", "absent-cc", status=2).stderr)
        self.assertEqual(kept.read_text(), "kept")


class Objects(Fixing):
    def fix_object(self, source, target=NATIVE, *flags):
        """The code must be the same, `check` must find nothing, and a second run must change nothing."""
        plain, fixed = self.compile("plain.o", "-c", *flags, source, target=target), self.folder / "fixed.o"
        truestack("fix", plain, "-o", fixed)
        listings = [run(target.tool("objdump"), "-sr", "-j", ".text", path).stdout for path in (plain, fixed)]
        self.assertEqual(*(listing.split("\n", 2)[2] for listing in listings))
        self.assertNotRegex(truestack("check", fixed, status=None).stdout, "missing|wrong|symbol")
        self.assertEqual(run("readelf", "-aW", "--debug-dump=frames", fixed).stderr, "")
        once = fixed.read_bytes()
        self.assertEqual(truestack("fix", "-q", fixed, "-o", fixed).stderr, "")
        self.assertEqual(fixed.read_bytes(), once)
        return fixed

    def test_every_target_links_to_right_tables(self):
        for target in TARGETS.values():
            with self.subTest(target.name):
                fixed = self.fix_object(self.bare_assembly(target, "-fno-pic"), target)
                flags = ["-static", "-nostdlib", "-fasynchronous-unwind-tables", "-Wl,-e,main,--eh-frame-hdr"]
                inputs = [PROGRAMS / "frames_main.c", fixed, "-lgcc", "-Wl,--unresolved-symbols=ignore-all"]
                program = self.compile("frames", *flags, *inputs, target=target)
                self.assertRegex(truestack("check", program, status=None).stderr, r"\A0 findings in \d\d+ functions")

    def test_gdb_is_right_after_the_linker_has_shortened_the_code(self):
        target = TARGETS["riscv64"]
        fixed = self.fix_object(self.bare_assembly(target, "-fno-pic"), target)
        flags = ["-static", "-fasynchronous-unwind-tables"]
        program = self.compile("frames", *flags, PROGRAMS / "frames_main.c", fixed, target=target)
        self.assertEqual(self.wrong_stops(program, target, FRAMES_CALLERS), [])

    def test_exceptions_pass_through_and_restore_registers(self):
        for name, flags in ("arm", "-mthumb"), ("aarch64", "-mbranch-protection=pac-ret+b-key"):
            with self.subTest(flags):
                target = TARGETS[name]
                fixed = self.fix_object(self.bare_assembly(target, flags, "-ffunction-sections"), target)
                run(*target.runner, self.compile("throws", "-O2", self.thrower(), fixed, target=target, compiler="g++"))

    def test_wrong_tables_are_replaced_and_right_ones_stay(self):
        def function(name, start, rows, end):
            return f".globl {name}\n.type {name}, %function\n{name}: {start}\n{rows}\n{end}\n.size {name}, .-{name}\n"

        x86 = " push %%rbx\n .cfi_def_cfa_offset %d\n .cfi_undefined %%rax\n pop %%rbx\n .cfi_def_cfa_offset 8\n ret"
        text = "".join(function(f"f{n}", ".cfi_startproc", x86 % n, ".cfi_endproc") for n in (24, 16, 32))
        fixed = self.fix_object(self.write("x86.s", text))
        for linker in "bfd", "lld":
            library = self.compile("x86.so", "-shared", "-nostdlib", f"-fuse-ld={linker}", fixed, compiler="clang")
            frames = run("readelf", "--debug-dump=frames", library).stdout
            self.assertEqual((frames.count("FDE"), frames.count("DW_CFA_undefined")), (3, 1))
            truestack("check", library)
        arm = " push {r4, lr}\n .save {r4, lr}\n .pad #%d\n bl g\n pop {r4, pc}"
        start, end = ".fnstart\n.cfi_startproc", ".cfi_endproc\n.fnend"
        text = "".join(function(f"f{n}", start, arm % n, end) for n in (8, 0, 800))
        fixed = self.fix_object(self.write("arm.s", ".cfi_sections .debug_frame\n" + text), TARGETS["arm"])
        self.assertEqual(run("readelf", "-u", fixed).stdout.count("pop {r4, r14}"), 3)

    def test_a_shared_body_gets_the_frame_of_those_that_jump_to_it(self):
        text = "".join(f".globl {name}\n{name}: push {{r4, r5, r7, lr}}\n b body\n" for name in "fh")
        text += ".type body, %function\nbody: blx r0\n pop {r4, r5, r7, pc}\n.size body, .-body\n"
        fixed = self.fix_object(self.write("shared.s", text), TARGETS["arm"])
        self.assertRegex(run("readelf", "--debug-dump=frames-interp", fixed).stdout, r"0+10 r13\+16 .* c-4")
        self.assertRegex(run("readelf", "-u", fixed).stdout, r"<body>.*\n.*\n.*pop {r4, r5, r7, r14}")

    def test_an_alignment_that_is_kept_only_on_the_stack(self):
        target = TARGETS["arm"]
        text = (
            ".globl aligned\naligned: push {r4-r11, lr}\n and r7, sp, #15\n sub sp, sp, r7\n str r7, [sp, #-16]!\n"
            " sub sp, sp, #64\n mov r7, #3\n bl inner\n add sp, sp, #64\n ldr r7, [sp], #16\n add sp, sp, r7\n"
            " pop {r4-r11, pc}\ninner: add r0, r7, #1\n bx lr\n"
        )
        main = self.write("main.c", "int aligned(void);\nint main(void) { return aligned() != 4; }\n")
        fixed = self.fix_object(self.write("aligned.s", text), target)
        program = self.compile("aligned", "-static", "-g", main, fixed, target=target)
        self.assertEqual(self.wrong_stops(program, target, {"aligned": {"main"}, "inner": {"aligned"}}), [])

    def test_it_is_a_step_of_make_cmake_and_meson(self):
        example = shutil.copytree(SOURCE / "examples/assembly", self.folder / "example")
        options = {"cwd": example, "env": {**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}"}}
        run("make", "TRUESTACK=true", **options)
        run(example / "apply", status=1)
        run("make", "-B", **options)
        run("cmake", "-GNinja", "-B", "by-cmake", **options)
        run("meson", "setup", "by-meson", **options)
        for folder in "by-cmake", "by-meson":
            run("ninja", "-C", folder, **options)
        for folder in ".", "by-cmake", "by-meson":
            run(example / folder / "apply")

    def test_a_helper_that_loses_rbp_does_not_end_the_stack(self):
        text = ".globl f\nf: push %rbp\n call helper\n pop %rbp\n ret\nhelper: xor %ebp, %ebp\n jz 1f\n nop\n1: ret\n"
        frames = run("readelf", "--debug-dump=frames", self.fix_object(self.write("rbp.s", text))).stdout
        self.assertIn("r6 (rbp) at cfa-16", frames)
        self.assertNotIn("undefined", frames)

    def test_the_output_must_be_named(self):
        plain = self.compile("plain.o", "-c", self.write("f.s", "f: ret\n"))
        self.assertIn("name the new object file with -o", truestack("fix", plain, status=2).stderr)


class Binaries(Fixing):
    def test_gdb_uses_the_debug_file_where_it_is_told_to_go(self):
        for name, file in DEMOS.items():
            with self.subTest(name):
                target = TARGETS[name]
                sources = PROGRAMS / "demo_main.c", SOURCE / "examples/demo" / file
                flags = ["-static", "-nostartfiles", "-nostdlib", "-Wl,--build-id", self.start_file()]
                program = self.compile("demo", *flags, *sources, target=target)
                report = truestack("fix", program, "-o", self.folder / "demo.debug").stderr
                place = self.folder / re.findall(r"/usr/lib/debug/(\S+)", report)[0]
                place.parent.mkdir(parents=True)
                shutil.move(self.folder / "demo.debug", place)
                self.assertEqual(run("readelf", "-SsW", "--debug-dump=frames", place).stderr, "")
                run(target.tool("strip"), "-o", self.folder / "stripped", program)
                setting = f"set debug-file-directory {self.folder}"
                wrong = self.wrong_stops(self.folder / "stripped", target, DEMO_CALLERS, setting, listed=program)
                self.assertEqual(wrong, [])

    def start_file(self):
        return self.write("start.c", "int main();\nvoid _start(void) { main(1); __builtin_trap(); }\n")

    def test_a_debug_link_serves_where_there_is_no_build_id(self):
        flags = ["-O2", "-fno-optimize-sibling-calls", "-static", "-nostdlib", "-Wl,--build-id=none", *NO_TABLES]
        program = self.compile("frames", *flags, self.start_file(), PROGRAMS / "frames.c", PROGRAMS / "frames_main.c")
        truestack("check", program, status=1)
        report = truestack("fix", program, cwd=self.folder).stderr
        run("sh", "-c", re.findall("objcopy.*", report)[0], cwd=self.folder)
        truestack("check", program)
        self.assertEqual(self.wrong_stops(program, NATIVE, FRAMES_CALLERS), [])
        self.assertIn("is there already", truestack("fix", program, cwd=self.folder, status=2).stderr)


if __name__ == "__main__":
    unittest.main()
