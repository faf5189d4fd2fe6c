"""Firmware on the FreeRTOS kernel: the example, every task on each port, and lockstep."""

import json
import os
import re
import unittest
from pathlib import Path

from boards import BOARDS, PROGRAMS, build, build_scene, count, frame_names, lockstep, running, share_right
from harness import SOURCE, TRUESTACK, Case, run, truestack

PORTS = "m0", "m3", "m4f", "m33", "rv32"


def tasks_of(output):
    """By name: the state, and the frames."""
    found = re.findall(r'^Task "(.*)" at .*, priority \d+, (.*)\n((?:.+\n)+)', output, re.M)
    return {name: (state, frame_names(frames)) for name, state, frames in found}


class FreeRtos(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        run("tar", "xf", Path(os.environ["TRUESTACK_SHARED"]) / "public/freertos.tar.xz", cwd=cls.folder)
        cls.kernel = cls.folder / "FreeRTOS-Kernel"

    def test_the_example_explains_its_fault_and_stays_within_its_depth(self):
        folder, board = self.folder / "example with spaces", BOARDS["m3"]
        settings = [f"-DFREERTOS={self.kernel}", f"-DTRUESTACK_PROGRAM={TRUESTACK}"]
        run("cmake", "-S", SOURCE / "examples/freertos", "-B", folder, *settings)
        run("cmake", "--build", folder)
        firmware = (folder / "thermostat.elf").rename(self.folder / "thermostat.elf")
        with running(board, firmware, "-icount", "shift=7", uart=True) as qemu:
            used, fault = qemu.read_line(), qemu.read_line()
            output = truestack("stack", "--remote", qemu.stub, "--exe", firmware).stdout
        self.assertIn("HardFault: precise bus error at 0x70000000", output)
        tasks = tasks_of(output)
        state, frames = tasks["control"]
        inner = ["[HardFault]", "read_sensor", "poll_sensors", "TIMER0_Handler", "[IRQ 8]"]
        self.assertEqual((state, frames[1:6], frames[-1]), ("running", inner, "control"))
        self.assertEqual(tasks["logger"], ("blocked", ["xQueueReceive", "logger"]))
        self.assertEqual(tasks["IDLE"], ("ready", ["prvIdleTask"]))
        on_host = re.findall(r"^#\d+ +(0x\w+)", output[: output.index('Task "IDLE"')], re.M)[1:]
        self.assertEqual([word for word in fault.split()[1:] if not word.startswith("0xffffff")], on_host)

        # A switch stacks sixteen registers, and perhaps a word to align them. FreeRTOS leaves two words unused.
        context = 16 * 4 + 4 + 8
        bounds = json.loads(truestack("depth", firmware, "control", "logger", "--json").stdout)
        for bound, painted in zip(sorted(bounds, key=lambda each: each["name"]), used.split()[2:]):
            self.assertGreaterEqual(bound["bytes"] + context, int(painted, 16), bound)

    def test_each_port_gives_every_task(self):
        for name in PORTS:
            with self.subTest(name):
                firmware = build_scene(BOARDS[name], self.folder / f"{name}.elf", "spin", freertos=self.kernel)
                with running(BOARDS[name], firmware) as qemu:
                    qemu.read_line()
                    result = truestack("stack", "--remote", qemu.stub, "--exe", firmware)
                tasks = tasks_of(result.stdout)
                self.assertEqual(result.stderr, "")
                self.assertEqual(sorted(tasks), ["IDLE", "first", "second"])
                self.assertEqual(tasks["second"][1][-2:], ["sample", "sensor"])
                self.assertIn("spin", tasks["second"][1])
                self.assertEqual(tasks["first"][1][-2:], ["wait_for_work", "logger"])
                self.assertEqual(tasks["IDLE"][1][-1], "prvIdleTask")

    def test_lockstep_on_each_port(self):
        for name in PORTS:
            with self.subTest(name):
                inputs = PROGRAMS / "workload.c", "-DROUNDS=6"
                firmware = build(BOARDS[name], self.folder / f"w-{name}.elf", *inputs, freertos=self.kernel)
                outcomes = lockstep(BOARDS[name], firmware)
                for seen in outcomes["host"], outcomes["walker"]:
                    self.assertEqual(count(seen, "wrong"), 0, seen.most_common(20))
                    self.assertGreater(share_right(seen), 0.999, seen.most_common(20))


if __name__ == "__main__":
    unittest.main()
