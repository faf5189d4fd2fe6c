"""Names, lines and inlined frames, from wherever a toolchain can put them."""

import http.server
import os
import re
import shutil
import struct
import threading
import unittest
from pathlib import Path

from harness import TARGETS, Case, run, truestack
from frame_oracles import LOOKUP, addr2line_frames, build_id, instructions, our_frames, symbols

PROGRAMS = Path(__file__).parent / "programs"
INLINED = PROGRAMS / "inlined.cc"
SHAPES = PROGRAMS / "shapes.c"
LIBC = Path("/usr/lib/x86_64-linux-gnu/libc.so.6")


class InlinedFrames(Case):
    def assert_agrees(self, program, tool):
        addresses = instructions(program)
        pairs = [
            (ours, theirs)
            for ours, theirs in zip(our_frames(program, addresses), addr2line_frames(program, addresses, tool))
            if not theirs[0][1].endswith(":0")
        ]
        self.assertGreater(max(len(ours) for ours, _ in pairs), 5)
        for ours, theirs in pairs:
            self.assertEqual([place for _, place in ours], [place for _, place in theirs])
            # With no linkage name, these tools leave out the scope, or name the outermost function.
            for (name, _), (expected, _) in zip(ours[:-1], theirs):
                self.assertTrue(name.endswith(expected) or expected == ours[-1][0], (name, expected))
        self.assertIn("shapes::Point<long>::norm", {name for ours, _ in pairs for name, _ in ours})

    def test_cxx_frames_agree_with_addr2line(self):
        self.assert_agrees(self.compile("four", "-O2", "-gdwarf-4", INLINED, compiler="g++"), "addr2line")

    def test_dwarf_5_frames_agree_with_llvm(self):
        # binutils 2.40 misnumbers the files of DWARF 5, and misses the ranges that clang writes.
        for compiler in "g++", "clang++":
            self.assert_agrees(self.compile("five", "-O2", "-gdwarf-5", INLINED, compiler=compiler), "llvm-addr2line")

    def test_a_function_has_one_name_whether_or_not_it_is_inlined(self):
        source = self.folder / "scopes.cc"
        source.write_text(
            'extern "C" int rand();\n'
            "namespace outer { namespace { struct Box { static int open() { return rand() + 1; } }; }\n"
            "static int twice() { return Box::open() * rand(); } }\n"
            "int main() { return outer::twice() - 1; }\n"
        )
        for level in "-O0", "-O2":
            program = self.compile("scopes", level, "-g", source, compiler="g++")
            names = {name for stack in our_frames(program, instructions(program)) for name, _ in stack}
            self.assertLessEqual({"outer::(anonymous namespace)::Box::open", "outer::twice"}, names, level)

    def test_every_word_size_and_byte_order(self):
        for name in "arm", "ppc", "ppc64", "riscv64":
            with self.subTest(name):
                target = TARGETS[name]
                program = self.compile(name, "-O2", "-g", "-gz", SHAPES, target=target)
                addresses = instructions(program, target)
                expected = addr2line_frames(program, addresses, target.tool("addr2line"))
                inside = [i for i, stack in enumerate(expected) if stack[-1][0] == "hidden"]
                ours = our_frames(program, [addresses[i] for i in inside])
                self.assertEqual(ours, [expected[i] for i in inside])
                self.assertIn("scaled", [stack[0][0] for stack in ours])


class DebugFiles(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.whole = cls.compile("whole", "-O2", "-g", SHAPES)
        cls.build = build_id(cls.whole)
        everywhere = instructions(cls.whole)
        frames = addr2line_frames(cls.whole, everywhere)
        cls.addresses = [address for address, stack in zip(everywhere, frames) if stack[-1][0] == "hidden"]
        cls.expected = [stack for stack in frames if stack[-1][0] == "hidden"]
        cls.debug = cls.folder / "whole.debug"
        run("objcopy", "--only-keep-debug", cls.whole, cls.debug)

    def setUp(self):
        self.home = self.folder / self._testMethodName
        self.home.mkdir()
        self.stripped = self.home / "program"
        run("strip", "-o", self.stripped, self.whole)
        self.environment = {**os.environ, "HOME": str(self.home), "DEBUGINFOD_URLS": "", "no_proxy": "*"}

    def frames(self, path, *more):
        return our_frames(path, self.addresses, *more, env=self.environment)

    def place(self, source, *parts):
        path = self.home.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(source, path))

    def test_a_stripped_function_is_named_by_its_file_and_start(self):
        name = f"program+{symbols(self.whole)['hidden']:#x}"
        self.assertEqual(self.frames(self.stripped), [[(name, "??:0")]] * len(self.addresses))
        self.assertEqual(our_frames(self.stripped, [symbols(self.whole)["_start"] + 2])[0][0][0], "_start")

    def test_by_build_id_under_a_sysroot(self):
        self.place(self.debug, "root/usr/lib/debug/.build-id", self.build[:2], self.build[2:] + ".debug")
        self.place(self.stripped, "root/opt/program")
        self.assertEqual(self.frames("/opt/program", self.build, self.home / "root"), self.expected)

    def test_by_debuglink_in_each_compression(self):
        for method in "none", "zlib", "zlib-gnu", "zstd":
            with self.subTest(method):
                debug = self.place(self.debug, ".debug", "linked.debug")
                run("objcopy", f"--compress-debug-sections={method}", debug)
                run("objcopy", "-R", ".gnu_debuglink", f"--add-gnu-debuglink={debug}", self.stripped)
                self.assertEqual(self.frames(self.stripped), self.expected)

    def test_a_debug_file_of_another_build_is_ignored(self):
        for ids in "--build-id", "--build-id=none":
            program = self.compile("own", "-O2", "-g", f"-Wl,{ids}", SHAPES)
            run("objcopy", "--only-keep-debug", program, self.home / "own.debug")
            run("objcopy", "-S", f"--add-gnu-debuglink={self.home}/own.debug", program, self.stripped)
            self.assertEqual(self.frames(self.stripped)[0][-1][0], "hidden")
            self.place(self.compile("other", "-O1", "-g", f"-Wl,{ids}", SHAPES), "own.debug")
            self.assertRegex(self.frames(self.stripped)[0][-1][0], r"^program\+0x")

    def test_names_in_gnu_debugdata(self):
        run("objcopy", "-g", self.debug, self.home / "mini")
        run("xz", self.home / "mini")
        run("objcopy", "--add-section", f".gnu_debugdata={self.home}/mini.xz", self.stripped)
        self.assertEqual(self.frames(self.stripped)[0], [("hidden", "??:0")])

    def test_dwarf_that_dwz_moved_to_a_shared_file(self):
        first, second = self.place(self.whole, "first"), self.place(self.whole, "second")
        run("dwz", "-m", "common", "first", "second", cwd=self.home)
        self.assertIn(".gnu_debugaltlink", run("readelf", "-SW", second).stdout)
        self.assertEqual(self.frames(first), self.expected)

    def test_split_dwarf_beside_the_program_compressed_or_in_a_package(self):
        (self.home / "first.c").write_text("int first(int n) { return n + 1; }")
        for compiler, version, packager in ("gcc", 4, "dwp"), ("gcc", 5, None), ("clang", 5, "llvm-dwp"):
            flags = [compiler, "-O2", f"-gdwarf-{version}", f"-fdebug-prefix-map={self.home}=.", "first.c", SHAPES]
            run(*flags, "-o", "plain", cwd=self.home)
            run(*flags, "-gsplit-dwarf", "-c", cwd=self.home)
            run(compiler, "first.o", "shapes.o", "-o", "split", cwd=self.home)
            addresses = instructions(self.home / "plain")
            expected = our_frames(self.home / "plain", addresses)
            self.assertIn("scaled", [stack[0][0] for stack in expected])
            self.assertEqual(our_frames(self.home / "split", addresses), expected, compiler)
            if packager:
                run(packager, "-e", "split", "-o", "package", cwd=self.home)
            for method in "zlib", "zstd":
                run("objcopy", f"--compress-debug-sections={method}", "shapes.dwo", cwd=self.home)
                self.assertEqual(our_frames(self.home / "split", addresses), expected, f"{compiler} {method}")
            if packager:
                (self.home / "shapes.dwo").unlink()
                package = (self.home / "package").rename(self.home / "split.dwp")
                self.assertEqual(our_frames(self.home / "split", addresses), expected, packager)
                package.unlink()

    def test_a_file_without_its_tail_is_read_with_a_warning(self):
        self.stripped.write_bytes(self.whole.read_bytes()[:-100])
        self.assertIn("program: is cut short", run(LOOKUP, self.stripped, input=f"{self.addresses[0]:x}").stderr)
        self.assertEqual(run(LOOKUP, self.whole, input=f"{self.addresses[0]:x}").stderr, "")

    def test_a_replaced_binary_is_found_in_the_cache_of_perf(self):
        self.place(self.compile("other", "-O1", SHAPES), "program")
        failure = run(LOOKUP, self.stripped, self.build, self.home, env=self.environment, input="", status=2).stderr
        for part in f"{self.stripped}: is another build", ".debug/.build-id", self.build, "--sysroot":
            self.assertIn(part, failure)
        self.place(self.whole, ".debug/.build-id", self.build[:2], self.build[2:], "elf")
        self.assertEqual(self.frames(self.stripped, self.build), self.expected)

    def test_debuginfod_is_asked_only_when_it_is_named(self):
        asked = []
        body = self.debug.read_bytes()

        class Server(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                asked.append(self.path)
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        with http.server.HTTPServer(("127.0.0.1", 0), Server) as server:
            threading.Thread(target=server.serve_forever, args=(0.05,)).start()
            try:
                self.environment["DEBUGINFOD_CACHE_PATH"] = str(self.home / "cache")
                self.assertNotEqual(self.frames(self.stripped), self.expected)
                self.environment["DEBUGINFOD_URLS"] = f"http://127.0.0.1:{server.server_port}"
                self.assertEqual(self.frames(self.stripped), self.expected)
            finally:
                server.shutdown()
        self.assertEqual(asked, [f"/buildid/{self.build}/debuginfo"])

    def test_a_section_that_lies_about_its_size_is_left_out_with_a_warning(self):
        packed = self.home / "packed"
        run("objcopy", "--compress-debug-sections=zlib", self.whole, packed)
        run("objcopy", "--dump-section", f".debug_info={self.home}/info", self.whole, os.devnull)
        header = struct.pack("<IIQ", 1, 0, (self.home / "info").stat().st_size)
        self.assertIn(header, packed.read_bytes())
        for size, reason in (1 << 40, "the limit is"), (8, "damaged"):
            self.stripped.write_bytes(packed.read_bytes().replace(header, struct.pack("<IIQ", 1, 0, size)))
            result = run(LOOKUP, self.stripped, input=f"{self.addresses[0]:x}")
            self.assertEqual(result.stdout, "hidden ??:0\n")
            self.assertRegex(result.stderr, f"program: leaving out .debug_info.*{reason}")


class Names(Case):
    def test_libc_functions_have_the_names_that_programs_use(self):
        exported = {name.split("@")[0]: at for name, at in symbols(LIBC, "-D").items() if "@@" in name}
        wanted = ["malloc", "free", "read", "qsort_r", "__libc_start_main", "pthread_mutex_lock", "raise", "glob"]
        frames = our_frames(LIBC, [exported[name] + 1 for name in wanted])
        self.assertEqual([stack[-1][0] for stack in frames], wanted)

    def test_a_cold_part_is_its_parent(self):
        program = self.compile("cold", "-O2", SHAPES)
        self.assertEqual(our_frames(program, [symbols(program)["with_alloca.cold"]])[0][0][0], "with_alloca")

    def test_stubs_are_named_for_their_imports(self):
        for target in TARGETS.values():
            with self.subTest(target.name):
                # A position-independent stub for 32-bit PowerPC counts from a register of its caller's.
                flags = ["-fno-pic", "-no-pie"] if target.name == "ppc" else []
                program = self.compile("stubs", "-O2", *flags, SHAPES, target=target)
                listing = run(target.tool("objdump"), "-d", program).stdout
                stub = int(re.findall(r"[\s,]([0-9a-f]+) <\S*(?:fgets@plt|plt_\w+\.fgets)\S*>\n", listing)[0], 16)
                run(target.tool("strip"), "-o", self.folder / "stripped", program)
                for path in program, self.folder / "stripped":
                    self.assertEqual(our_frames(path, [stub])[0][0][0], "fgets@plt")

    def test_a_function_that_only_jumps_to_a_stub_is_no_stub(self):
        source = self.folder / "wrapper.c"
        source.write_text("int rand(void);\nint wrapper(void) { return rand(); }\nint main(void) {}\n")
        program = self.compile("wrapper", "-O2", source)
        address = symbols(program)["wrapper"]
        run("strip", program)
        self.assertEqual(our_frames(program, [address])[0][0][0], f"wrapper+{address:#x}")


class Objects(Case):
    @staticmethod
    def rules(path, name):
        """A function's rules, by their offsets from its start."""
        rows = [line.split(None, 1) for line in truestack("rules", path, name).stdout.splitlines()[1:]]
        starts = [int(span.split("-")[0], 16) for span, _ in rows]
        return [(start - starts[0], rule) for start, (_, rule) in zip(starts, rows)]

    def test_an_object_reads_as_it_does_once_linked(self):
        for target in TARGETS.values():
            for model in "-fPIC", "-fno-pic":
                with self.subTest(f"{target.name} {model}"):
                    flags = ["-O2", model, "-fno-reorder-blocks-and-partition", "-ffunction-sections"]
                    flags += ["-mno-relax"] if target.name == "riscv64" else []
                    unlinked = self.compile("shapes.o", "-c", *flags, SHAPES, target=target)
                    linked = self.compile("shapes", "-no-pie", unlinked, target=target)
                    for name in "by_table", "with_alloca":
                        self.assertEqual(self.rules(unlinked, name), self.rules(linked, name))

    def test_members_of_archives(self):
        member = self.compile("a member with a long name.o", "-c", "-O2", SHAPES)
        (self.folder / "notes").write_text("odd")
        for name, flags, others in ("full.a", "rc", ["notes"]), ("thin.a", "rcT", []):
            run("ar", flags, name, *others, member.name, cwd=self.folder)
            heading = truestack("rules", self.folder / name, "by_table").stdout.splitlines()[0]
            self.assertEqual(heading, f"by_table in {self.folder / name}({member.name}):")

    def test_bad_files_are_named_with_the_cause(self):
        whole = self.compile("whole", SHAPES).read_bytes()
        os.mkfifo(self.folder / "pipe")
        cases = {"empty": b"", "text": b"hello\n", "short": whole[:5000], "short.a": b"!<arch>\nx.o/   "}
        for name, contents in cases.items():
            (self.folder / name).write_bytes(contents)
        causes = {"empty": "is empty", "text": "not an ELF", "short": "cut short", "short.a": "cut short"}
        for name, cause in {**causes, "pipe": "a pipe", "absent": "No such file", ".": "a folder"}.items():
            self.assertRegex(truestack("rules", f"{self.folder}/{name}", status=2).stderr, f"{name}: .*{cause}")


if __name__ == "__main__":
    unittest.main()
