"""libtruestack on the other architectures, under qemu-user."""

import unittest

import library
from harness import BUILD, SANITIZED, SOURCE, TARGETS, Case, run

if not SANITIZED:
    for name in TARGETS.keys() - {"x86-64", "i386"}:
        globals()[name] = type(name, (library.EveryArchitecture,),
                               {"target": TARGETS[name], "built": BUILD / "cross" / name, "link_flags": ()})

    class BareMetal(Case):
        def test_firmware_prints_its_own_backtrace_from_a_fault_handler(self) -> None:
            printed = run("make", "-s", "-C", SOURCE / "examples/bare-metal", f"OUT={self.folder}",
                          f"LIBRARY={BUILD}/cross/arm/libtruestack-freestanding.a").stdout
            self.assertEqual([line.split()[-1] for line in printed.splitlines()],
                             ["abort", "read_sensor", "average", "settle", "settle", "settle", "main", "reset"])

if __name__ == "__main__":
    unittest.main()
