"""What `truestack check` finds in Debian's libc and libstdc++, and how long it takes beside objdump -d."""

import resource
from pathlib import Path

from harness import TARGETS, TRUESTACK, run

FOLDERS = {"x86-64": Path("/usr/lib/x86_64-linux-gnu"), "aarch64": Path("/usr/aarch64-linux-gnu/lib")}


def seconds_used() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    for name, folder in FOLDERS.items():
        for library in "libc.so.6", "libstdc++.so.6":
            start = seconds_used()
            result = run(TRUESTACK, "check", folder / library, status=None)
            middle = seconds_used()
            run(TARGETS[name].tool("objdump"), "-d", folder / library)
            ours, theirs = middle - start, seconds_used() - middle
            print(f"{name} {library}: {ours:.2f} s of CPU, {ours / theirs:.2f} of objdump's")
            for line in result.stdout.splitlines() + result.stderr.splitlines()[:2]:
                print(f"    {line}")


if __name__ == "__main__":
    main()
