"""With its unwind tables hidden, a library's code gives the rules that its compiler wrote."""

import unittest
from pathlib import Path

from harness import TARGETS, Case, run
from survey import survey


class Breadth(Case):
    def test_the_loader_of_each_target_with_cfi(self):
        loaders = {
            "x86-64": "ld-linux-x86-64.so.2", "i386": "ld-linux.so.2", "aarch64": "ld-linux-aarch64.so.1",
            "ppc": "ld.so.1", "ppc64le": "ld64.so.2",
        }
        for name, file in loaders.items():
            with self.subTest(name):
                target = TARGETS[name]
                result = survey(target, Path(run(target.tool("gcc"), f"-print-file-name={file}").stdout.strip()))
                self.assertGreater(result.instructions, 20_000)
                self.assertGreater(result.ruled, 0.98, result.worst())
                self.assertGreater(result.agreeing, 0.995, result.worst())


if __name__ == "__main__":
    unittest.main()
