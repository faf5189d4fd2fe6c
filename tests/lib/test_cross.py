"""libtruestack on the other architectures, under qemu-user."""

import unittest

import library
from harness import BUILD, SANITIZED, TARGETS

if not SANITIZED:
    for name in TARGETS.keys() - {"x86-64", "i386"}:
        globals()[name] = type(name, (library.EveryArchitecture,),
                               {"target": TARGETS[name], "built": BUILD / "cross" / name, "link_flags": ()})

if __name__ == "__main__":
    unittest.main()
