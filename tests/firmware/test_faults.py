"""`stack`, `record --remote` and `table` on firmware that runs under QEMU."""

import json
import re
import socket
import unittest

from boards import BOARDS, build_scene, frame_names, relink, running, stripped
from harness import Case, folded, run, truestack

IN_TASK = ["board_raise", "sample", "sensor"]
HARD_FAULT = ["truestack_report_fault", "truestack_handle_fault", "HardFault_Handler", "[HardFault]"]
IN_INTERRUPT = ["filter", "on_interrupt", "low_handler", "[IRQ 20]", *IN_TASK]
BUS_ERROR = [*HARD_FAULT, "bus_error", *IN_INTERRUPT]


def is_running(monitor):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(monitor))
        connection.sendall(b'{"execute": "qmp_capabilities"}{"execute": "query-status"}')
        replies = (json.loads(line).get("return", {}) for line in connection.makefile())
        return next(reply["running"] for reply in replies if "running" in reply)


def addresses(output):
    return [int(digits, 16) for digits in re.findall(r"^#\d+ +0x(\w+)", output, re.M)]


def walked(line):
    """The addresses that the firmware printed, and how its walk ended."""
    *words, end = line.split()
    return [int(word, 16) for word in words if not word.startswith("ffffff")], end


class CortexM(Case):
    """A bus error in an interrupt, in a task that has floating-point registers to stack."""

    board = BOARDS["m4f"]

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.firmware = build_scene(cls.board, cls.folder / "fault.elf", "bus_error")
        cls.monitor = cls.folder / "monitor"
        monitoring = ["-qmp", f"unix:{cls.monitor},server=on,wait=off"]
        cls.qemu = cls.enterClassContext(running(cls.board, cls.firmware, *monitoring))
        cls.printed = cls.qemu.read_line()

    def stack(self, *arguments, **options):
        return truestack("stack", "--exe", self.firmware, *arguments, **options)

    def gdb(self, *commands):
        words = [word for command in (f"target remote {self.qemu.stub}", *commands) for word in ("-ex", command)]
        return run("gdb-multiarch", "-nx", "-batch", self.firmware, *words, cwd=self.folder).stdout

    def test_the_stub_gives_the_fault_and_the_stack_through_the_interrupt_to_the_task(self):
        output = self.stack("--remote", self.qemu.stub).stdout
        self.assertEqual(output.splitlines()[0], "HardFault: precise bus error at 0x70000000")
        self.assertEqual(frame_names(output), BUS_ERROR)
        self.assertRegex(output, r"bus_error at .*scenes\.c:\d+")

    def test_stripped_firmware_and_the_walker_give_the_same_addresses(self):
        named = addresses(self.stack("--remote", self.qemu.stub).stdout)
        bare = truestack("stack", "--remote", self.qemu.stub, "--exe", stripped(self.board, self.firmware)).stdout
        self.assertEqual(addresses(bare), named)
        self.assertNotIn("[cut", bare)
        self.assertEqual(walked(self.printed), (named[3:], "root"))

    def test_the_target_is_left_as_it_was_found(self):
        before = self.gdb("info registers")
        for leave, expected in (None, True), ("halted", False), (None, False), ("running", True):
            self.stack("--remote", self.qemu.stub, *(["--leave", leave] if leave else []))
            self.assertEqual(is_running(self.monitor), expected, leave)
        self.assertEqual(self.gdb("info registers"), before)

    def test_a_core_and_raw_memory_with_registers(self):
        listed = self.gdb("gcore core", "dump binary memory ram.bin 0x20000000 0x20008000", "info registers")
        without_psp = self.stack(self.folder / "core")
        self.assertEqual(frame_names(without_psp.stdout), BUS_ERROR[:-3] + ["[cut: register not known]"])
        self.assertIn('"psp 0x..."', without_psp.stderr)

        # The processor stacked the pc of the task's innermost frame six words above psp.
        pc = addresses(self.stack("--remote", self.qemu.stub).stdout)[-3]
        psp = 0x20000000 + (self.folder / "ram.bin").read_bytes().index(pc.to_bytes(4, "little")) - 24
        (self.folder / "psp.txt").write_text(f"PSP = {psp:08X}\r\n\r\n(7) cfsr (/32): 0x02000000\r\n")
        (self.folder / "all.txt").write_text(listed[listed.index("r0 ") :] + f"psp {psp:#x}\n")
        with_psp = self.stack(self.folder / "core", "--registers", self.folder / "psp.txt").stdout
        self.assertEqual(frame_names(with_psp), BUS_ERROR)
        self.assertIn("HardFault: division by zero", with_psp)
        raw = self.stack("--memory", f"0x20000000:{self.folder}/ram.bin", "--registers", self.folder / "all.txt")
        self.assertEqual(frame_names(raw.stdout), BUS_ERROR)

        self.assertIn("--exe", truestack("stack", self.folder / "core", status=2).stderr)
        lacking = self.stack("--memory", f"0:{self.folder}/ram.bin", "--registers", self.folder / "psp.txt", status=2)
        self.assertIn("gives no pc", lacking.stderr)

    def test_a_stack_that_was_overwritten_with_zeroes_is_cut(self):
        firmware = build_scene(self.board, self.folder / "overrun.elf", "overrun")
        with running(self.board, firmware) as qemu:
            frames, end = walked(qemu.read_line())
            output = truestack("stack", "--remote", qemu.stub, "--exe", firmware).stdout
        self.assertEqual(frame_names(output), [*HARD_FAULT, "overrun", "filter", "[cut: bad return address]"])
        self.assertEqual((frames, end), (addresses(output)[3:], "cut"))

    def test_another_build_is_refused_by_the_host_and_by_the_walker(self):
        other = build_scene(self.board, self.folder / "other.elf", "spin")
        refusal = truestack("stack", "--remote", self.qemu.stub, "--exe", other, status=2).stderr
        self.assertIn("is not what the target runs", refusal)
        self.assertTrue(is_running(self.monitor))
        # Only the size of one frame differs, so no code moves.
        other = build_scene(self.board, self.folder / "other.elf", "bus_error", "-DBUFFER_WORDS=8")
        with running(self.board, relink(self.board, other, self.firmware.with_suffix(".c"))) as qemu:
            self.assertEqual(qemu.read_line(), "refused")

    def test_the_table_moves_no_code_and_is_that_of_the_firmware_that_has_it(self):
        def functions(path):
            return [line for line in run(self.board.tool("nm"), path).stdout.splitlines() if line.split()[1] in "tT"]

        plain = self.folder / "plain.elf"
        plain.with_suffix(".objects").symlink_to(self.firmware.with_suffix(".objects"))
        self.assertEqual(functions(relink(self.board, plain)), functions(self.firmware))
        truestack("table", self.firmware, "-o", self.folder / "again.c")
        self.assertEqual((self.folder / "again.c").read_text(), self.firmware.with_suffix(".c").read_text())

    def test_table_refuses_what_is_no_firmware_and_never_replaces_its_input(self):
        self.assertIn("not firmware", truestack("table", "/bin/true", "-o", self.folder / "t.c", status=2).stderr)
        self.assertIn("would replace", truestack("table", self.firmware, "-o", self.firmware, status=2).stderr)


class Scenes(Case):
    def check_null_call(self, name, fault, handler, rest):
        board = BOARDS[name]
        firmware = build_scene(board, self.folder / f"{name}.elf", "null_call")
        with running(board, firmware) as qemu:
            printed = qemu.read_line()
            output = truestack("stack", "--remote", qemu.stub, "--exe", firmware).stdout
        self.assertEqual(output.splitlines()[0], fault)
        self.assertEqual(frame_names(output), [*handler, "[unknown]", "null_call", *rest])
        frames, end = walked(printed)
        self.assertEqual((frames[frames.index(0) :], end), (addresses(output)[len(handler) - 1 :], "root"))

    def test_a_callback_whose_frame_was_overwritten_with_zeroes_is_not_a_root(self):
        for name in "m3", "rv32":
            with self.subTest(name):
                firmware = build_scene(BOARDS[name], self.folder / f"{name}-callback.elf", "overrun_in_callback")
                with running(BOARDS[name], firmware) as qemu:
                    end = walked(qemu.read_line())[1]
                    output = truestack("stack", "--remote", qemu.stub, "--exe", firmware).stdout
                self.assertEqual(frame_names(output)[-3:], ["overrun", "callback", "[cut: bad return address]"])
                self.assertEqual(end, "cut")

    def test_a_null_call_on_a_cortex_m0_whose_code_starts_at_zero(self):
        self.check_null_call("m0", "HardFault", HARD_FAULT, IN_INTERRUPT)

    def test_a_null_call_in_a_nested_trap_on_rv32(self):
        handler = ["truestack_report_fault", "on_fault", "serve_trap", "trap", "[instruction access fault]"]
        rest = ["filter", "on_interrupt", "board_serve_software_interrupt", "software_handler", "[exception]", *IN_TASK]
        self.check_null_call("rv32", "instruction access fault at 0x00000000", handler, rest)

    def test_record_gives_whole_stacks_in_their_shares_and_leaves_the_target_running(self):
        board, monitor, output = BOARDS["m3"], self.folder / "monitor", self.folder / "out.folded"
        firmware = build_scene(board, self.folder / "spin.elf", "spin")
        stacks = {}
        with running(board, firmware, "-qmp", f"unix:{monitor},server=on,wait=off") as qemu:
            qemu.read_line()
            while sum(stacks.values()) < 600:
                truestack("record", "--remote", qemu.stub, "--exe", firmware, "-F", 200, "-d", 2, "-o", output)
                for stack, weight in folded(output.read_text()).items():
                    stacks[stack] = stacks.get(stack, 0) + weight
            self.assertTrue(is_running(monitor))
        base = ("sensor", "sample", "board_raise", "[exception]", "low_handler", "on_interrupt", "filter", "spin")
        self.assertEqual({stack[: len(base)] for stack in stacks}, {base})
        heavy = sum(weight for stack, weight in stacks.items() if "heavy" in stack)
        # Three quarters, but on a busy machine a few samples stand for most of the time.
        self.assertTrue(0.5 < heavy / sum(stacks.values()) < 0.97, stacks)


if __name__ == "__main__":
    unittest.main()
