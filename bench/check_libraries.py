"""What `truestack check` finds in Debian's libraries, and how long check, rules and fix take beside objdump -d."""

import tempfile
from pathlib import Path

from harness import TARGETS, TRUESTACK, run
from timing import measure

FOLDERS = {"x86-64": Path("/usr/lib/x86_64-linux-gnu"), "aarch64": Path("/usr/aarch64-linux-gnu/lib")}


def main() -> None:
    for name, folder in FOLDERS.items():
        for library in "libc.so.6", "libstdc++.so.6", "libcrypto.so.3":
            if not (folder / library).exists():
                continue
            theirs = measure(TARGETS[name].tool("objdump"), "-d", folder / library)
            print(f"{name} {library}: objdump -d takes {theirs.cpu:.2f} s of CPU and {theirs.wall:.2f} s")
            with tempfile.NamedTemporaryFile() as debug:
                for command in ["check"], ["rules"], ["fix", "-o", debug.name]:
                    ours = measure(TRUESTACK, *command, folder / library, statuses=(0, 1))
                    cpu, wall = ours.cpu / theirs.cpu, ours.wall / theirs.wall
                    print(f"    {command[0]}: {cpu:.2f} of its CPU, {wall:.2f} of its time")
            result = run(TRUESTACK, "check", folder / library, status=None)
            for line in result.stdout.splitlines() + result.stderr.splitlines()[:2]:
                print(f"    {line}")


if __name__ == "__main__":
    main()
