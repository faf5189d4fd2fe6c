"""What every architecture's library must do."""

import re
import signal
from pathlib import Path

from harness import BUILD, NATIVE, SOURCE, Case, Target, run

PROGRAMS = Path(__file__).parent / "programs"
# The thread comes last: after one, qemu-i386 gives signal handlers the wrong thread-local storage.
WALKS = ("levels", "callback", "forked", "signals", "coroutine", "corrupt", "thread")
BARE = ("-fomit-frame-pointer", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")


def names_in(text: str) -> list[str]:
    """The functions of a printed backtrace, and ? for each frame that has none."""
    return [name or "?" for name in re.findall(r"^#\d+ 0x[0-9a-f]+ ?([\w.]*)", text, re.M)]


class Library(Case):
    target: Target = NATIVE
    built: Path = BUILD  # Where its libraries are.
    link_flags: tuple[str, ...] = ("-lZydis",)

    @classmethod
    def program(cls, name: str, source: str, *flags: object, static: bool = False, compiler: str = "gcc") -> Path:
        library = [cls.built / "libtruestack.a"] if static else [f"-L{cls.built}", "-ltruestack"]
        return cls.compile(name, f"-I{SOURCE}/include", "-Wall", "-Werror", PROGRAMS / source, *flags, *library,
                           f"-Wl,-rpath,{cls.built},-z,now", *cls.link_flags, target=cls.target, compiler=compiler)

    def execute(self, *command: object) -> str:
        return run(*self.target.runner, *command, timeout=120).stdout

    def crash(self, program: Path, number: int, *arguments: str) -> str:
        """Runs a program that must die of this signal, with the crash reporter."""
        preload = f"LD_PRELOAD={self.built}/libtruestack-crash.so"
        runner = [*self.target.runner, "-E", preload] if self.target.runner else ["env", preload]
        return run(*runner, program, *arguments, status=-number, cwd=self.folder).stderr


class EveryArchitecture(Library):
    def test_stripped_optimised_code_with_no_tables_unwinds(self) -> None:
        program = self.program("bare", "scenes.c", "-O2", *BARE)
        self.assertEqual(names_in(self.execute(program, "print"))[:6],
                         ["print_stack", "plain", "large", "aligned", "varying", "recursive"])
        symbols = run(self.target.tool("nm"), "-S", program).stdout
        sizes = {name: int(size, 16) for size, name in re.findall(r"^\w+ (\w+) [tT] (\w+)$", symbols, re.M)}
        run(self.target.tool("strip"), program)
        self.execute(program, "stack_use", *WALKS)
        found = {name: (int(size), int(movable)) for name, size, movable in
                 map(str.split, self.execute(program, "functions").splitlines())}
        self.assertEqual({name: movable for name, (_, movable) in found.items()},
                         {"triple": 1, "recursive": 0, "callback": 0})
        for name in sizes.keys() & found.keys():
            self.assertEqual(found[name][0], sizes[name], name)

    def test_unoptimised_code_unwinds_with_the_archive(self) -> None:
        self.execute(self.program("plain", "scenes.c", "-O0", static=True), *WALKS)

    def test_a_crash_is_reported_and_still_kills(self) -> None:
        program = self.compile("crashes", "-O2", *BARE, PROGRAMS / "crashes.c", target=self.target)
        report = self.crash(program, signal.SIGABRT, "abort")
        self.assertRegex(" ".join(names_in(report)), r"abort die(\.cold)? main ")
        self.assertNotIn("[cut", report)
        # Where a function pointer leads to a descriptor, a null one faults before the call.
        self.assertRegex(" ".join(names_in(self.crash(program, signal.SIGSEGV, "call"))),
                         "^die main " if self.target.name == "ppc64" else r"^\? die main ")

    def test_only_the_interface_is_exported_and_only_libc_is_needed(self) -> None:
        for library, option in (("libtruestack.so", "-D"), ("libtruestack.a", "-g")):
            listed = run(self.target.tool("nm"), option, "--defined-only", "-j", self.built / library).stdout.split()
            self.assertIn("truestack_backtrace", listed)
            self.assertEqual([name for name in listed if not name.startswith("truestack_")], [])
        shared = self.built / "libtruestack.so"
        needed = re.findall(r"NEEDED.*\[(\w+)", run(self.target.tool("readelf"), "-d", shared).stdout)
        self.assertEqual(set(needed) - {"libZydis"}, {"libc"})
        symbols = run(self.target.tool("nm"), shared).stdout
        decoders = re.findall(r" [dDrR] ts_abi_(?!native|named|for_elf|with_attributes)(\w+)", symbols)
        self.assertEqual(decoders, [self.target.name.replace("-", "_")])
