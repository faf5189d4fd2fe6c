"""truestack stack, on live processes and on cores from gdb and qemu-user."""

import ctypes
import os
import re
import signal
import struct
import subprocess
import unittest
from pathlib import Path

from harness import NATIVE, SOURCE, TARGETS, TRUESTACK, Case, Target, run, truestack
from recording import is_traced, status_of, wait_until

WAITER = SOURCE / "tests/stack/programs/waiter.c"
ASTRAY = SOURCE / "tests/stack/programs/astray.c"
WAITING = ["wait_for_input", "inlined", "leaf", "ping", "pong", "ping", "main"]
CRASHED = WAITING[1:]


def line_of(comment: str) -> int:
    return next(n for n, line in enumerate(WAITER.read_text().splitlines(), 1) if f"/* {comment} */" in line)


def threads(text: str) -> list[list[str]]:
    """For each thread, the first word of each frame."""
    return [re.findall(r"^#\d+ +(?:0x\w+ )?(\S+)", part, re.M) for part in text.split("\n\n")]


class StackCase(Case):
    def start(self, program: Path, *arguments: object) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen([program, *map(str, arguments)], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        assert process.stdout
        process.stdout.readline()
        wait_until(lambda: status_of(process.pid, "State") == "S")
        return process

    def assert_holds(self, text: str, frames: list[str]) -> None:
        self.assertIn(" ".join(frames), " ".join(threads(text)[0]), text)
        self.assertNotRegex(text, r"\[cut|\[coroutine")


class Live(StackCase):
    def test_every_thread_is_shown_and_the_process_carries_on(self) -> None:
        for level in ("-O2", "-O0"):
            process = self.start(self.compile("waiter", WAITER, "-g", level), "threads", 1)
            text = truestack("stack", "-p", process.pid).stdout
            self.assert_holds(text, WAITING)
            self.assertEqual(threads(text)[1][0], "spin")
            self.assertRegex(text, rf"inlined \[inlined\] at \S*waiter.c:{line_of('the wait')}\n")
            self.assertRegex(text, rf"leaf at \S*waiter.c:{line_of('the inlined call')} in waiter\n")
            self.assertFalse(is_traced(process.pid))
            process.communicate(b"")
            self.assertEqual(process.returncode, 0, "its wait was interrupted")

    def test_a_stopped_process_stays_stopped_and_a_deleted_program_is_read(self) -> None:
        program = self.compile("gone", WAITER, "-g", "-O2")
        process = self.start(program, "threads", 1)
        program.unlink()
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        self.assert_holds(truestack("stack", "-p", process.pid).stdout, WAITING)
        self.assertTrue(wait_until(lambda: status_of(process.pid, "State") == "T"))

    def test_a_deep_recursion_is_folded_and_loses_no_frame(self) -> None:
        process = self.start(self.compile("deep", WAITER, "-O2"), "wait", 50000)
        text = truestack("stack", "-p", process.pid).stdout
        self.assertIn("repeat 49999 more times", text)
        self.assertLess(len(text.splitlines()), 20)
        self.assertEqual(threads(truestack("stack", "-p", process.pid, "--no-fold").stdout)[0].count("pong"), 50000)

    def test_a_handler_stands_on_what_it_interrupted(self) -> None:
        process = self.start(self.compile("handler", WAITER, "-g", "-O2"), "signal")
        text = truestack("stack", "-p", process.pid).stdout
        self.assertRegex(text, r"(?s) handle .*\[signal handler called\].* raise .* main ")
        self.assert_holds(text, [*WAITING[:-1], "handle"])

    def test_a_sleeper_with_frame_pointers_is_read_from_its_sp_alone(self) -> None:
        """Another tracer holds it, so it cannot be stopped, and a user without privilege has no BPF."""
        process = self.start(self.compile("framed", WAITER, "-g", "-O2", "-fno-omit-frame-pointer"), "wait", 1)
        ptrace_seize = 0x4206
        self.assertEqual(ctypes.CDLL(None).ptrace(ptrace_seize, process.pid, 0, 0), 0)
        no_bpf = ["setpriv", "--bounding-set=-bpf,-sys_admin,-perfmon"] * (os.getuid() == 0)
        self.assert_holds(run(*no_bpf, TRUESTACK, "stack", "-p", process.pid).stdout, WAITING)

    def test_a_blocked_write_is_not_cut_short(self) -> None:
        source = self.folder / "writer.c"
        source.write_text("#include <unistd.h>\nstatic char bytes[1 << 20] = \"\\n\";\n"
                          "int main(void) { return write(1, bytes, sizeof bytes) != sizeof bytes; }\n")
        process = self.start(self.compile("writer", source, "-O0"))
        self.assertIn("main", threads(truestack("stack", "-p", process.pid).stdout)[0])
        process.communicate()
        self.assertEqual(process.returncode, 0)

    def test_bad_usage_says_what_is_wanted(self) -> None:
        cases: dict[tuple[object, ...], str] = {
            (): "-p PID",
            ("-p", 2**22 + 1): "4194305",
            (WAITER,): "waiter.c: is not a core file",
            ("/bin/sh",): "--exe",
        }
        for arguments, words in cases.items():
            self.assertIn(words, truestack("stack", *arguments, status=2).stderr)


class Cores(StackCase):
    def crash(self, target: Target, *flags: str, source: Path = WAITER, how: str = "crash 1") -> tuple[Path, Path]:
        """Returns the program and its core."""
        folder = self.folder / "".join((self._testMethodName, target.name, how, *flags))
        (folder / "core").mkdir(parents=True)  # In the way of the emulator's own core.
        program = self.compile(f"{folder}/waiter", source, "-g", "-O2", *flags, target=target)
        run("prlimit", "--core=50000000", f"qemu-{target.qemu}", "-s", "64k", "-L", target.sysroot, program,
            *how.split(), cwd=folder, status=None)
        return program, next(folder.glob("qemu_*.core"))

    def test_cores_of_other_architectures(self) -> None:
        for name in ("i386", "arm", "aarch64", "ppc", "ppc64", "ppc64le"):
            with self.subTest(name):
                _, core = self.crash(TARGETS[name])
                text = truestack("stack", core, "--sysroot", TARGETS[name].sysroot).stdout
                self.assert_holds(text, CRASHED)
                self.assertIn("__libc_start_main", text)
                self.assertRegex(text, rf"received SIGSEGV\n#0 .*waiter.c:{line_of('the crash')}\n")

    def native_core(self, program: Path, *arguments: str) -> Path:
        core = self.folder / f"{program.name}.core"
        run("gdb", "-nx", "-batch", "--readnever", "-ex", "handle SIGSEGV nostop" if "handled" in arguments else "",
            "-ex", "run", "-ex", f"gcore {core}", "--args", program, *arguments)
        return core

    def test_a_call_through_a_null_pointer_keeps_its_callers_on_every_architecture(self) -> None:
        for name in ("i386", "arm", "aarch64", "ppc", "ppc64le"):  # On ppc64, reading the descriptor faults first.
            for how in ("null", "unmapped-jump"):
                with self.subTest(name, how=how):
                    _, core = self.crash(TARGETS[name], "-static", source=ASTRAY, how=how)
                    text = truestack("stack", core, "--exe", core.parent / "waiter").stdout
                    self.assert_holds(text, ["[unknown]", "jumps" if "jump" in how else "calls", "middle", "main"])

    def test_a_wild_call_keeps_its_callers_even_under_a_handler(self) -> None:
        program = self.compile("astray", ASTRAY, "-O2")
        for how in ("data", "jump", "unmapped-jump", "handled"):
            with self.subTest(how):
                text = truestack("stack", self.native_core(program, how)).stdout
                self.assert_holds(text, ["[unknown]", "jumps" if "jump" in how else "calls", "middle", "main"])

    def test_a_stack_is_whole_only_where_its_root_is_proved(self) -> None:
        program = self.compile("roots", SOURCE / "tests/stack/programs/roots.S", "-nostdlib", "-static")
        for how, frames, end in (
            ("zero", ["body"], "[coroutine]"),
            ("marker", ["body"], "[coroutine]"),
            ("planted", ["body"], "[coroutine]"),
            ("smashed", ["body"], "[cut: bad return address]"),
            ("haskell", ["jumps_only"], "[cut: no rule]"),
            ("rt_sigreturn", ["restorer", "body"], "[coroutine]"),
        ):
            with self.subTest(how):
                text = truestack("stack", self.native_core(program, how)).stdout
                self.assertEqual((threads(text)[0], text.splitlines()[-1].strip()), (frames, end), text)

    def test_a_library_of_another_build_is_refused_when_mappings_are_sorted_by_size(self) -> None:
        library = self.compile("libcrash.so", ASTRAY, "-O2", "-shared", "-fPIC")
        core = self.native_core(self.compile("user", library), "null")
        data = bytearray(core.read_bytes())
        note = data.index(b"ELIFCORE\0\0\0\0") + 12
        count = struct.unpack_from("<Q", data, note)[0]
        ranges = list(struct.iter_unpack("<QQQ", data[note + 16:note + 16 + 24 * count]))
        paths = data[note + 16 + 24 * count:].split(b"\0", count)[:count]
        pairs = sorted(zip(ranges, paths), key=lambda pair: (pair[0][1] - pair[0][0], -pair[0][0]))
        listing = b"".join(struct.pack("<QQQ", *pair[0]) for pair in pairs) + b"\0".join(pair[1] for pair in pairs)
        data[note + 16:note + 16 + len(listing)] = listing
        core.write_bytes(data)
        self.assertIn("middle", truestack("stack", core).stdout)
        self.compile("libcrash.so", ASTRAY, "-O2", "-shared", "-fPIC", "-Wl,--build-id=0x1234abcd")
        self.assertNotIn("middle", truestack("stack", core).stdout)

    def test_a_riscv_core(self) -> None:
        """qemu-user writes none, so gdb does, through the emulator's stub."""
        target, socket, core = TARGETS["riscv64"], self.folder / "stub", self.folder / "riscv.core"
        program = self.compile("riscv", WAITER, "-g", "-O2", "-static", target=target)
        with subprocess.Popen(["qemu-riscv64", "-s", "64k", "-g", socket, program, "crash", "1"]) as emulator:
            self.addCleanup(emulator.kill)
            wait_until(socket.exists)
            run("gdb-multiarch", "-nx", "-batch", program, "-ex", f"target remote {socket}", "-ex", "continue",
                "-ex", f"gcore {core}", "-ex", "kill")
        self.assertIn(" ".join(CRASHED), " ".join(threads(truestack("stack", core, "--exe", program).stdout)[0]))

    def test_a_truncated_core_gives_the_frames_that_it_holds(self) -> None:
        _, core = self.crash(TARGETS["aarch64"], "-static")
        whole = core.read_bytes()
        core.write_bytes(whole[:8192])
        result = truestack("stack", core, "--exe", core.parent / "waiter")
        self.assertIn("truncated", result.stderr)
        self.assertEqual(threads(result.stdout)[0][:2], CRASHED[:2])
        self.assertTrue(result.stdout.endswith("[cut: stack not readable]\n"))
        core.write_bytes(whole[:64 + 56 * struct.unpack_from("<H", whole, 56)[0] + 40])
        self.assertIn("no thread's registers", truestack("stack", core, status=2).stderr)

    def test_without_a_build_id_in_the_core_another_layout_is_refused(self) -> None:
        _, core = self.crash(TARGETS["arm"])
        other = self.compile("other", WAITER, "-O0", "-static", target=TARGETS["arm"])
        self.assertIn("not laid out as", truestack("stack", core, "--exe", other, status=2).stderr)
        self.assertIn("is a program for x86-64", truestack("stack", core, "--exe", "/bin/sh", status=2).stderr)

    def test_a_native_core_wants_the_executable_with_its_build_id(self) -> None:
        program, core = self.compile("native", WAITER, "-g", "-O2", target=NATIVE), self.folder / "native.core"
        run("gdb", "-nx", "-batch", "--readnever", "-ex", "run", "-ex", f"gcore {core}", "--args", program, "abort", 1)
        text = truestack("stack", core).stdout
        self.assert_holds(text, ["abort", *CRASHED])
        self.assertEqual(threads(text)[1][0], "spin")

        moved = program.rename(self.folder / "moved")
        self.assertIn(f"cannot find {program}", truestack("stack", core).stderr)
        self.assert_holds(truestack("stack", core, "--exe", moved).stdout, CRASHED)
        self.compile("native", WAITER, "-g", "-O2", "-Wl,--build-id=0x1234abcd")
        for arguments in ((), ("--exe", program)):
            refused = truestack("stack", core, *arguments, status=2)
            self.assertIn("build-id 1234abcd", refused.stderr)
            self.assertEqual(refused.stdout, "")


if __name__ == "__main__":
    unittest.main()
