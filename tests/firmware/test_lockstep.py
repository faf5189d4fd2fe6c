"""Before every instruction of stripped firmware, the host's unwinder and the target's walker give the true stack."""

import unittest

from boards import BOARDS, PROGRAMS, build, count, lockstep, share_right
from harness import Case


class Lockstep(Case):
    def check(self, name):
        board = BOARDS[name]
        firmware = build(board, self.folder / f"{name}.elf", PROGRAMS / "workload.c", "-DROUNDS=1")
        outcomes = lockstep(board, firmware)
        for judged in "host", "walker":
            seen = outcomes[judged]
            report = f"{judged}: {seen.most_common(20)}"
            self.assertGreater(seen.total(), 50000)
            self.assertEqual(count(seen, "wrong"), 0, report)
            self.assertGreater(share_right(seen), 0.999, report)

    def test_cortex_m0(self):
        self.check("m0")

    def test_cortex_m3(self):
        self.check("m3")

    def test_cortex_m4_with_floating_point_frames(self):
        self.check("m4f")

    def test_cortex_m33(self):
        self.check("m33")

    def test_rv32(self):
        self.check("rv32")


if __name__ == "__main__":
    unittest.main()
