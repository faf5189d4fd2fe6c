"""Runs a command under `truestack trace` and under Callgrind, with the same caches, and compares their events.

It lists the functions whose instructions, accesses or branches differ, and the totals of each file that is written.
Callgrind's processor is not the real one, so link statically and expect the C library to choose other routines.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from harness import TRUESTACK
from tracing import EVENTS, SIMULATE, SPELT_OUT, Events

CACHES = ("--I1=32768,8,64", "--D1=32768,8,64", "--LL=8388608,16,64")
EXACT = ("Ir", "Dr", "Dw", "Bc", "Bi")
# The routines that glibc would choose under Callgrind.
TUNABLES = "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW,-AVX512DQ,-AVX512CD,-RTM,-FSRM,-XSAVEC"


def compare(ours: Events, theirs: Events, most: int) -> None:
    for event in EVENTS:
        a, b = ours.total[event], theirs.total[event]
        print(f"  {event:5}{a:14,}{b:14,}{(a - b) / max(b, 1):+9.3%}")
    shared = [name for name in theirs.own if ours.own.get(name) and theirs.own[name]]
    distance = {name: sum(abs(ours.own[name][event] - theirs.own[name][event]) for event in EXACT) for name in shared}
    differing = sorted((name for name in shared if distance[name]), key=distance.__getitem__, reverse=True)
    print(f"  {len(shared) - len(differing)} of the {len(shared)} functions that both name have the same {EXACT}")
    for name in differing[:most]:
        changes = {event: ours.own[name][event] - theirs.own[name][event] for event in EXACT}
        print(f"    {name} ({theirs.own[name]['Ir']:,}):", *(f"{event} {by:+,}" for event, by in changes.items() if by))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most", type=int, default=12, help="how many functions to list")
    parser.add_argument("--option", action="append", default=[], help="for both tools")
    parser.add_argument("command", nargs="*", default=["gzip", "-c", "/usr/bin/gzip"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, tool in (("ours", (TRUESTACK, "trace")), ("them", ("valgrind", "--tool=callgrind"))):
            command = [*tool, *SIMULATE, *SPELT_OUT, *CACHES, *options.option, f"--callgrind-out-file={folder}/{name}"]
            result = subprocess.run([*map(str, command), *options.command], capture_output=True, check=False,
                                    env=os.environ | {"GLIBC_TUNABLES": TUNABLES})
            print(f"{name}: status {result.returncode}, {len(result.stdout)} bytes of output")
        for path in sorted(folder.glob("ours*")):
            print(f"{path.name:7}{'trace':>14}{'Callgrind':>14}")
            compare(Events(path), Events(folder / path.name.replace("ours", "them")), options.most)


if __name__ == "__main__":
    main()
