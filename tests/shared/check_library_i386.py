"""libtruestack on i386. It needs Debian's Zydis for i386, which this downloads and does not install."""

import sys
import unittest

from harness import BUILD, SOURCE, TARGETS, run

sys.path.insert(0, str(SOURCE / "tests/lib"))
import library  # noqa: E402

FETCH = """
    set -euo pipefail
    arch=i386 cache=$1
    die() { echo "$*" >&2; exit 1; }
    source "$2"
    fetch_lists
    unpack "$cache" libzydis4.0 libzydis-dev libzycore1.4 libzycore-dev
"""


class I386(library.EveryArchitecture):
    target = TARGETS["i386"]
    built = BUILD / "cross/i386"
    zydis = BUILD / "cross/i386-zydis"
    libraries = zydis / "usr/lib/i386-linux-gnu"
    # The loader would otherwise take any 32-bit C library of the host, which does not fit it.
    link_flags = (f"-L{libraries}", f"-Wl,-rpath,{libraries}:{target.sysroot}/lib", "-lZydis")

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        run("bash", "-c", FETCH, "fetch", cls.zydis, SOURCE / "scripts/foreign-apt.sh")
        flags = " ".join(cls.link_flags[:2])
        run("cmake", "-S", SOURCE, "-B", cls.built, "-G", "Ninja", "-DTRUESTACK_LIBRARY_ONLY=ON",
            f"-DCMAKE_C_COMPILER={cls.target.tool('gcc')}", f"-DCMAKE_C_FLAGS=-isystem {cls.zydis}/usr/include",
            f"-DCMAKE_SHARED_LINKER_FLAGS={flags}", f"-DCMAKE_MODULE_LINKER_FLAGS={flags}")
        run("cmake", "--build", cls.built)


if __name__ == "__main__":
    unittest.main()
