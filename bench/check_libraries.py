"""What `truestack check` finds in Debian's libc and libstdc++, and how long it takes beside objdump -d."""

from pathlib import Path

from harness import TARGETS, TRUESTACK, run
from timing import measure

FOLDERS = {"x86-64": Path("/usr/lib/x86_64-linux-gnu"), "aarch64": Path("/usr/aarch64-linux-gnu/lib")}


def main() -> None:
    for name, folder in FOLDERS.items():
        for library in "libc.so.6", "libstdc++.so.6":
            result = run(TRUESTACK, "check", folder / library, status=None)
            ours = measure(TRUESTACK, "check", folder / library, statuses=(0, 1)).cpu
            theirs = measure(TARGETS[name].tool("objdump"), "-d", folder / library).cpu
            print(f"{name} {library}: {ours:.2f} s of CPU, {ours / theirs:.2f} of objdump's")
            for line in result.stdout.splitlines() + result.stderr.splitlines()[:2]:
                print(f"    {line}")


if __name__ == "__main__":
    main()
