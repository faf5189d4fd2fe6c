"""truestack stack on a kernel's dump. bench/kernel_dumps.py does the same with real kernels."""

import re
import unittest

from harness import TARGETS, Case, truestack
from kernel_dump import STACK, USER_PC, USER_SP, Machine, build_kernel


class Dumps(Case):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.kernels = {name: build_kernel(TARGETS[name], cls.folder / name) for name in ("x86-64", "aarch64")}

    def machines(self) -> list[Machine]:
        return [Machine(TARGETS[name], kernel) for name, kernel in self.kernels.items()]

    def stack(self, machine: Machine, dump: bytes, *options: object, status: int = 0) -> str:
        (self.folder / "vmcore").write_bytes(dump)
        result = truestack("stack", self.folder / "vmcore", *(options or ("--exe", self.kernels[machine.target.name])),
                           status=status)
        return result.stdout + result.stderr

    def test_every_form_gives_the_stack_through_an_interrupt_and_a_module(self) -> None:
        for machine in self.machines():
            at = machine.at
            frames = [(at["in_handler"], "handler"), (at["in_entry"], "interrupt_entry [kernel entry]"),
                      (machine.in_driver, f"driver+{at['in_driver'] - at['driver']:#x}"),
                      (at["in_worker"], "worker"), (at["in_root"], "ret_from_fork")]
            lines = [f"#{number}   {address:#x} {name} in {'widget.ko' if '+' in name else machine.target.name}\n"
                     for number, (address, name) in enumerate(frames)]
            for number, dump in enumerate((machine.elf(), machine.elf(with_info=False), machine.compressed(),
                                           machine.compressed(with_info=False), machine.flattened())):
                with self.subTest(target=machine.target.name, form=number):
                    self.assertEqual(self.stack(machine, dump),
                                     f"CPU 0, panicked\n{''.join(lines)}\nCPU 1, in a user program or offline\n")

    def test_an_entry_from_a_user_program_is_the_root(self) -> None:
        for machine in self.machines():
            machine.write(STACK + 16, machine.registers(USER_PC, USER_SP))
            self.assertRegex(self.stack(machine, machine.elf()), r"#1 .* \[kernel entry\] .*\n\nCPU 1")

    def test_entry_code_unwinds_only_if_the_processor_stacked_what_it_interrupted(self) -> None:
        x86, arm64 = self.machines()
        x86.cpus[0] = x86.registers(x86.at["interrupt_entry"], STACK + 16 + 128)
        self.assertRegex(self.stack(x86, x86.elf()),
                         r"#0 .* interrupt_entry .*\n#1 .* driver.*\n#2 .* worker .*\n#3 .* ret_from_fork .*\n\n")
        arm64.cpus[0] = arm64.registers(arm64.at["interrupt_entry"], STACK + 16 + 336)
        self.assertRegex(self.stack(arm64, arm64.elf()), r"#0 .* interrupt_entry .*\n +\[cut: no rule\]")

    def test_bad_input_is_refused_with_a_remedy(self) -> None:
        machine = self.machines()[0]
        other = build_kernel(machine.target, self.folder / "other", "Linux version 6.1.0 #2")
        for vmlinux in (other, self.kernels["aarch64"]):
            self.assertIn("is not the kernel in", self.stack(machine, machine.elf(), "--exe", vmlinux, status=2))
        self.assertIn("Linux 6.1.0. Give that kernel's vmlinux with --exe",
                      self.stack(machine, machine.elf(), "--no-fold", status=2))
        for dump in (machine.elf(), machine.compressed(), machine.flattened()):
            self.assertTrue(re.search("[Cc]opy it again", self.stack(machine, dump[:6000], status=2)))


if __name__ == "__main__":
    unittest.main()
