"""What the tests and benchmarks share: the built commands, the targets and their compilers."""

import os
import subprocess
import tempfile
import unittest
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TRUESTACK_BUILD", SOURCE / "build")).resolve()
TRUESTACK = BUILD / "truestack"
SANITIZED = os.environ.get("TRUESTACK_SANITIZE") == "1"


@dataclass(frozen=True)
class Target:
    name: str
    triplet: str
    qemu: str

    def tool(self, name: str) -> str:
        """The GNU tool for this target, such as gcc or objdump."""
        return f"{self.triplet}-{name}"

    def clang(self, name: str = "clang") -> list[str]:
        """clang for this target. Left to itself it would take RISC-V's bare-metal gcc for the Linux one."""
        driver = [name, f"--target={self.triplet}"]
        if self.name != "riscv64":
            return driver
        folders = [Path(run(self.tool("gcc"), "-print-libgcc-file-name").stdout.strip()).parent, f"{self.sysroot}/lib"]
        paths = [f"{option}{folder}" for option in ("-B", "-L") for folder in folders]
        paths.append(f"-isystem{self.sysroot}/include")
        return [*driver, "--gcc-toolchain=/nonexistent", "-Qunused-arguments", *paths]

    @property
    def sysroot(self) -> str:
        return "/" if self.name == "x86-64" else f"/usr/{self.triplet}"

    @property
    def runner(self) -> list[str]:
        """What to put before one of its programs to run it here."""
        return [] if self.name == "x86-64" else [f"qemu-{self.qemu}", "-L", self.sysroot]


TARGETS = {
    target.name: target
    for target in (
        Target("x86-64", "x86_64-linux-gnu", "x86_64"),
        Target("i386", "i686-linux-gnu", "i386"),
        Target("arm", "arm-linux-gnueabihf", "arm"),
        Target("aarch64", "aarch64-linux-gnu", "aarch64"),
        Target("ppc", "powerpc-linux-gnu", "ppc"),
        Target("ppc64", "powerpc64-linux-gnu", "ppc64"),
        Target("ppc64le", "powerpc64le-linux-gnu", "ppc64le"),
        Target("riscv64", "riscv64-linux-gnu", "riscv64"),
    )
}
NATIVE = TARGETS["x86-64"]


def run(*command: object, status: int | None = 0, **options: Any) -> "subprocess.CompletedProcess[str]":
    """Runs a command, which must exit with `status` unless that is None, and keeps its output."""
    words = [str(word) for word in command]
    options.setdefault("timeout", 300)
    result = subprocess.run(words, capture_output=True, text=True, errors="replace", **options)
    if status is not None and result.returncode != status:
        raise AssertionError(
            f"{' '.join(words)} exited with {result.returncode}, not {status}\n"
            f"{result.stdout[-2000:]}{result.stderr[-4000:]}"
        )
    return result


def truestack(*arguments: object, **options: Any) -> "subprocess.CompletedProcess[str]":
    return run(TRUESTACK, *arguments, **options)


def folded(text: str) -> dict[tuple[str, ...], int]:
    """The stacks of a folded report, root first, with their weights."""
    stacks: dict[tuple[str, ...], int] = {}
    for line in text.splitlines():
        frames, weight = line.rsplit(" ", 1)
        stack = tuple(frames.split(";"))
        stacks[stack] = stacks.get(stack, 0) + int(weight)
    return stacks


class Case(unittest.TestCase):
    """A test class with a folder of its own."""

    folder: Path

    @classmethod
    def setUpClass(cls) -> None:
        folder = tempfile.TemporaryDirectory(prefix="truestack-")
        cls.addClassCleanup(folder.cleanup)
        cls.folder = Path(folder.name)

    @classmethod
    def compile(cls, name: str, *arguments: object, target: Target = NATIVE, compiler: str = "gcc") -> Path:
        """Builds `name` in the folder from sources and flags."""
        output = cls.folder / name
        driver = target.clang(compiler) if "clang" in compiler else [target.tool(compiler)]
        run(*driver, "-o", output, *arguments)
        return output

    def skip(self, reason: str) -> None:
        """Skips the test, except in CI, where nothing may be missing."""
        if os.environ.get("CI"):
            self.fail(f"cannot skip in CI: {reason}")
        self.skipTest(reason)
