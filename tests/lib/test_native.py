"""libtruestack and the crash reporter on this machine."""

import os
import re
import signal
import unittest

import library
from harness import BUILD, SANITIZED, SOURCE, run
from library import BARE, PROGRAMS, WALKS, names_in


class Backtraces(library.EveryArchitecture):
    def test_levels_are_right_however_the_program_is_compiled(self) -> None:
        for compiler, *flags in (
            ("gcc", "-O1", "-fno-omit-frame-pointer", "-no-pie"),
            ("gcc", "-O3", "-fstack-clash-protection", "-fstack-protector-all"),
            ("gcc", "-Os", "-s", *BARE),
            ("clang", "-O0", "-s", *BARE),
            ("clang", "-O3", "-fuse-ld=lld"),
        ):
            with self.subTest(compiler=compiler, flags=flags):
                self.execute(self.program("varied", "scenes.c", *flags, compiler=compiler), *WALKS)

    def test_recursion_is_folded_and_counted(self) -> None:
        printed = self.execute(self.program("printer", "scenes.c", "-O1"), "print")
        self.assertRegex(printed, r"\n#7 \S+ recursive\+.*\n\.\.\. 98 more, repeating the 1 above\n#106 \S+ print\+")

    def plugins(self, *flags: str) -> list[object]:
        return [self.compile(f"plugin{room}.so", "-O2", "-shared", "-fPIC", f"-DROOM={room}", *flags,
                             PROGRAMS / "plugin.c") for room in (4, 8)]

    def test_a_library_is_not_taken_for_the_one_that_it_replaced(self) -> None:
        program = self.program("reload", "reload.c", "-O2")
        for style in ("sha1", "none"):
            self.execute(program, *self.plugins(f"-Wl,--build-id={style}") * 3)

    def test_a_library_that_loads_libtruestack_late_is_still_known_to_be_unloadable(self) -> None:
        host = self.compile("host", "-O2", "-DLATE", f"-I{SOURCE}/include", PROGRAMS / "reload.c",
                            f"-Wl,-rpath,{BUILD}")
        self.execute(host, *self.plugins() * 2)

    def stress(self, program: object, count: int) -> None:
        taken, cut, wrong = map(int, re.findall(r"\d+", self.execute(program, count, *self.plugins())))
        self.assertGreaterEqual(taken, count)
        self.assertEqual(wrong, 0)
        self.assertLess(cut, taken / 50)  # Inside the last steps of a throw, there is no stack to give.

    def test_signals_may_interrupt_malloc_dlopen_exceptions_and_backtraces(self) -> None:
        self.stress(self.program("stress", "stress.cc", "-O2", compiler="g++"), 50000)

    if not SANITIZED:  # Only the plain build has the library for it.
        def test_thread_sanitizer_finds_no_race(self) -> None:
            self.stress(self.compile("races", "-O2", "-fsanitize=thread", f"-I{SOURCE}/include", PROGRAMS / "stress.cc",
                                     BUILD / "tests/lib/libtruestack_tsan.a", "-lZydis", compiler="g++"), 5000)


class Crashes(library.Library):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.crashes = cls.compile("crashes", "-O2", *BARE, PROGRAMS / "crashes.c")

    def test_a_fault_names_its_address(self) -> None:
        report = self.crash(self.crashes, signal.SIGSEGV, "fault")
        self.assertRegex(report, r"^truestack: SIGSEGV at address 0x0 in thread \d+ \(crashes\)\n")
        self.assertEqual(names_in(report), ["die", "main", "?", "__libc_start_main", "_start"])

    def test_a_call_into_data_keeps_its_callers(self) -> None:
        self.assertEqual(names_in(self.crash(self.crashes, signal.SIGSEGV, "wild"))[:3], ["?", "die", "main"])

    def test_stack_overflow_is_reported_in_any_thread(self) -> None:
        for arguments in (("overflow",), ("overflow", "in a thread")):
            report = self.crash(self.crashes, signal.SIGSEGV, *arguments)
            self.assertRegex(report, r"overflow\+.*\n\.\.\. \d{4,} more, repeating the 1 above\n#\d+ \S+ die\+")
            self.assertNotIn("[cut", report)

    def test_a_signal_that_does_not_come_again_by_itself_still_kills(self) -> None:
        self.assertIn("die", names_in(self.crash(self.crashes, signal.SIGTRAP, "trap")))

    def test_a_process_out_of_address_space_is_reported(self) -> None:
        report = self.crash(self.crashes, signal.SIGSEGV, "exhausted")
        self.assertEqual(len(names_in(report)), 5)
        self.assertNotIn("[cut", report)

    def test_a_program_that_does_not_crash_is_left_alone(self) -> None:
        self.assertEqual(self.crash(self.crashes, 0, "nothing", "in a thread"), "")


class Packaging(library.Library):
    if not SANITIZED:  # This build would be the same again.
        def test_the_library_works_with_musl(self) -> None:
            built, program = BUILD / "cross/musl", self.folder / "musl"
            run("musl-gcc", "-O2", "-D_GNU_SOURCE", f"-I{SOURCE}/include", PROGRAMS / "scenes.c", f"-L{built}",
                "-ltruestack", f"-Wl,-rpath,{built},--allow-shlib-undefined", "-o", program)
            # Debian's Zydis is for glibc, but needs nothing that musl lacks.
            for name in ("libZydis.so.4.0", "libZycore.so.1.4"):
                (self.folder / name).symlink_to(run("gcc", f"-print-file-name={name}").stdout.strip())
            run(program, *(scene for scene in WALKS if scene != "coroutine"), env={"LD_LIBRARY_PATH": self.folder})

    def test_pkg_config_and_cmake_find_the_built_and_the_installed_library(self) -> None:
        prefix = self.folder / "a prefix"
        run("cmake", "--install", BUILD, "--prefix", prefix, "--component", "library")
        source = self.folder / "user.c"
        source.write_text("#include <truestack.h>\nint main(void) { return !truestack_return_address(0); }\n")
        (self.folder / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.25)\nproject(user C)\nfind_package(truestack 0.1 REQUIRED)\n"
            "add_executable(shared user.c)\ntarget_link_libraries(shared truestack::truestack)\n"
            "add_executable(static user.c)\ntarget_link_libraries(static truestack::truestack_static)\n")
        for number, (place, files) in enumerate(((BUILD, BUILD), (prefix, next(prefix.rglob("pkgconfig"))))):
            paths = {"PKG_CONFIG_PATH": str(files), "LD_LIBRARY_PATH": f"{files}:{files.parent}"}
            run("sh", "-c", 'eval "cc user.c -o found $(pkg-config --cflags --libs truestack)" && ./found',
                cwd=self.folder, env=os.environ | paths)
            build = self.folder / f"build{number}"
            run("cmake", "-S", self.folder, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={place}")
            run("cmake", "--build", build)
            run(build / "shared")
            run(build / "static")


if __name__ == "__main__":
    unittest.main()
