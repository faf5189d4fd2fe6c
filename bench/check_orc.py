"""How far the rules from a kernel's code alone agree with its ORC, and what `check` finds there.

check_orc.py FILE...: each is an x86-64 vmlinux or module, such as those that `dpkg-deb -x` unpacks from Debian's
linux-image-*-cloud-amd64-dbg. Without arguments it fetches that package's vmlinux.
"""

import collections
import json
import os
import sys

import foreign
from harness import BUILD, run, truestack

OUTCOMES = {
    "agree": "agree",
    "differ": "give another caller",
    "none": "have no rule from the code",
    "registers": "are entry code, where ORC finds saved registers and the code does not",
}


def main() -> None:
    files = sys.argv[1:] or [str(next(foreign.kernel("amd64").glob("usr/lib/debug/boot/vmlinux-*")))]
    for file in files:
        runs = [line.split("\t") for line in run(BUILD / "tests/tool_audit_orc", file).stdout.splitlines()]
        total = sum(int(each[1]) for each in runs if each[0] in OUTCOMES)
        print(f"{os.path.basename(file)}: ORC gives a caller for {total:,} bytes of instructions")
        for outcome, meaning in OUTCOMES.items():
            sizes: collections.Counter[str] = collections.Counter()
            for each in runs:
                if each[0] == outcome:
                    sizes[each[2] if each[2:] else ""] += int(each[1])
            print(f"    {sizes.total():,} ({sizes.total() / total:.4%}) {meaning}")
            if outcome != "agree" and sizes:
                print("        " + ", ".join(f"{name} {size}" for name, size in sizes.most_common(12)))
        patched = sum(each[0] == "patched" for each in runs)
        print(f"    Not compared: {patched} rows that start inside an instruction, and are for its alternative")
        findings = json.loads(truestack("check", "--json", file, status=None).stdout)
        print(f"    check: {dict(collections.Counter(finding['kind'] for finding in findings))}")


if __name__ == "__main__":
    main()
