"""Functions that share a name or their code, and the symbols of other languages."""

import json
import re
import unittest
from pathlib import Path

from frame_oracles import instructions, our_frames, symbols
from harness import Case, run, truestack

PROGRAMS = Path(__file__).parent / "programs"
KEPT = "__attribute__((noinline, used)) "


class Distinct(Case):
    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def names(self, program: Path, wanted: str) -> set[str]:
        """Those of its functions, inlined or not, that match. All addresses are asked about twice, as naming does."""
        addresses = instructions(program)
        frames = our_frames(program, addresses * 2)[len(addresses):]
        return {name for stack in frames for name, _ in stack if re.search(wanted, name)}

    def test_only_overloads_show_their_parameters(self) -> None:
        for compiler in "g++", "clang++":
            for flags in ("-O0",), ("-O2", "-g"):
                program = self.compile("overloads", PROGRAMS / "overloads.cc", *flags, compiler=compiler)
                self.assertEqual(self.names(program, "score|get|alone"),
                                 {"score(int)", "score(double)", "Box::get()", "Box::get() const", "alone"}, flags)

    def test_inlined_lambdas_show_their_places(self) -> None:
        source = PROGRAMS / "overloads.cc"
        lines = [n for n, line in enumerate(source.read_text().splitlines(), 1) if "= [" in line]
        self.assertEqual(self.names(self.compile("lambdas", source, "-O2", "-g", compiler="g++"), "lambda"),
                         {f"main::{{lambda}}::operator() [overloads.cc:{line}]" for line in lines})

    def test_static_functions_show_as_much_of_their_place_as_tells_them_apart(self) -> None:
        self.write("shared.h", f"static {KEPT}int shared(int n) {{ return n * 5; }}")
        sources = [self.write(name, f'#include "../shared.h"\nstatic {KEPT}int helper(int n) {{ return n + {i}; }}')
                   for i, name in enumerate(["a/one.c", "a/util.c", "b/util.c"], 1)]
        sources.append(self.write("main.c", "int helper(int n) { return n; }\nint main(void) {}"))
        self.assertEqual(self.names(self.compile("statics", "-O1", "-g", *sources), "helper|shared"),
                         {"helper", "helper [one.c]", "helper [a/util.c]", "helper [b/util.c]", "shared"})
        without_dwarf = self.names(self.compile("statics", "-O1", *sources), "helper")
        self.assertEqual(len(without_dwarf), 4)
        self.assertIn("helper [one.c]", without_dwarf)

    def test_a_compilers_copies_are_still_one_function(self) -> None:
        source = self.write("copies.c", "".join(
            f'static {KEPT}int f{i}(int) __asm__("work{suffix}"); static int f{i}(int n) {{ return n + {i}; }}\n'
            for i, suffix in enumerate(["", ".isra.0", ".constprop.0"])) + "int main(void) {}")
        self.assertEqual(self.names(self.compile("copies", "-O1", source), "work"), {"work"})

    def test_folded_code_is_all_of_its_functions_and_an_alias_is_not(self) -> None:
        source = self.write("folded.c", "".join(
            f"static int {name}_part(int n) {{ return n * 7; }} {KEPT}int {name}(int n) {{ return {name}_part(n); }}\n"
            for name in ("left", "right")) + 'int spare(int) __attribute__((weak, alias("left")));\nint main(void) {}')
        for linker in "gold", "lld":
            program = self.compile("folded", source, "-O2", "-g", "-fno-ipa-icf", "-ffunction-sections",
                                   f"-fuse-ld={linker}", "-Wl,--icf=all")
            self.assertEqual(self.names(program, "left|right|spare"), {"left | right"}, linker)

    def test_each_language_is_demangled(self) -> None:
        expected = {
            "_ZN4core3fmt5write17h0123456789abcdefE": "core::fmt::write",
            "_RNvCs1234_7mycrate3run": "mycrate::run",
            "_D3std5stdio7writelnFiZv": "std.stdio.writeln",
            "_D3app4workFiZv": "app.work(int)",
            "_D3app4workFdZv": "app.work(double)",
            "camlStdlib__List__$40_85": "Stdlib.List.@_85",
            "Ljava/lang/String;indexOf([Ljava/lang/Object;I)I": "java.lang.String.indexOf(java.lang.Object[], int)",
            "shapes__area": "shapes__area",
        }
        with_ada = {"_ada_main": "main", "shapes__area": "shapes.area", "shapes__area__2": "shapes.area [2]"}
        for names in expected, with_ada:
            text = "".join(f'.globl "{name}"\n.type "{name}", @function\n"{name}": ret\n.size "{name}", 1\n'
                           for name in names)
            library = self.compile("names.so", "-shared", "-nostdlib", self.write("names.s", text))
            at = symbols(library)
            self.assertEqual([stack[0][0] for stack in our_frames(library, [at[name] for name in names])],
                             list(names.values()))

    def test_a_signal_trampoline_has_its_name_with_or_without_symbols(self) -> None:
        source = self.write("handler.c", "#include <signal.h>\n#include <time.h>\n"
                            "static void handler(int n) { while (clock() < CLOCKS_PER_SEC / 20) {} }\n"
                            "int main(void) { signal(SIGINT, handler); return raise(SIGINT); }")
        program = self.compile("handler", "-static", source)
        for _ in range(2):
            truestack("record", "-o", self.folder / "signal.pb.gz", program)
            report = json.loads(truestack("report", self.folder / "signal.pb.gz", "-f", "json").stdout)
            self.assertIn("__restore_rt", [function["name"] for function in report["functions"]])
            run("strip", program)


if __name__ == "__main__":
    unittest.main()
