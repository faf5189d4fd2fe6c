"""libtruestack on the other architectures, under qemu-user."""

import unittest

import library
from harness import BUILD, SANITIZED, SOURCE, TARGETS, Case, run

if SANITIZED:
    print("Only the plain build has the library's other architectures.")
else:
    for name in TARGETS.keys() - {"x86-64", "i386"}:
        globals()[name] = type(name, (library.EveryArchitecture,),
                               {"target": TARGETS[name], "built": BUILD / "cross" / name, "link_flags": ()})

    class AArch64Extensions(library.Library):
        target, built, link_flags = TARGETS["aarch64"], BUILD / "cross/aarch64", ()

        def test_a_static_program_with_signed_returns_and_scalable_frames_unwinds(self) -> None:
            self.execute(self.program("signed", "scenes.c", "-O2", "-static", "-mbranch-protection=standard",
                                      "-march=armv8.5-a+sve", *library.BARE, static=True), *library.WALKS)

        def test_pkg_config_links_it_statically(self) -> None:
            flags = run("pkg-config", "--static", "--cflags", "--libs", self.built / "truestack.pc").stdout.split()
            self.execute(self.compile("static", "-O2", "-static", library.PROGRAMS / "scenes.c", *flags,
                                      target=self.target), *library.WALKS)

    class BareMetal(Case):
        def test_firmware_prints_its_own_backtrace_from_a_fault_handler(self) -> None:
            bare = ("TOOLS=arm-none-eabi-", "MACHINE=-mcpu=cortex-a15 -mthumb -mno-unaligned-access")
            for name, settings in (("arm", ()), ("bare", bare)):
                (self.folder / name).mkdir()
                printed = run("make", "-s", "-C", SOURCE / "examples/bare-metal", f"OUT={self.folder}/{name}",
                              f"LIBRARY={BUILD}/cross/{name}/libtruestack-freestanding.a", *settings).stdout
                self.assertEqual([line.split()[-1] for line in printed.splitlines()],
                                 ["abort", "read_sensor", "average", "settle", "settle", "settle", "main", "reset"])

if __name__ == "__main__":
    unittest.main()
