"""The share of user-mode samples whose stacks are whole in Go and JIT programs, beside perf's."""

import os
import re
import tempfile
from pathlib import Path

from harness import SOURCE, run, truestack
from recording import user_stacks, whole_share, workload

PROGRAMS = SOURCE / "bench/programs"
ROOT = re.compile(r"\b(_start|clone3?|__clone3?|runtime\.(goexit|mstart|mcall|rt0_go)(\.abi0)?)\b")


def perf_share(command: list[object], folder: Path, way: str) -> float:
    """perf needs symbols to show a root, so it cannot be judged on a stripped program's own."""
    run("perf", "record", "-q", "-N", "-e", "cpu-clock:u", "-F", 999, "--call-graph", way,
        "-o", "perf.data", *command, cwd=folder)
    text = run("perf", "script", "-i", folder / "perf.data", "--no-inline", "-F", "ip,sym").stdout
    samples = text.strip().split("\n\n")
    return sum(bool(ROOT.search(sample) or "__libc_start" in sample) for sample in samples) / len(samples)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("go", "build", "-o", "busy", PROGRAMS / "busy.go", cwd=folder, env=os.environ | {"GOCACHE": name})
        run("javac", "-d", folder, PROGRAMS / "Busy.java")
        commands: dict[str, list[object]] = {
            "go (age)": ["sh", "-c", 'exec "$@" >/dev/null', "sh", *workload("go")],
            "go": [folder / "busy"],
            "node": ["node", PROGRAMS / "busy.js"],
            "luajit": ["luajit", PROGRAMS / "busy.lua"],
            "java": ["java", "-cp", folder, "Busy"],
        }
        for label, command in commands.items():
            truestack("record", "-o", folder / "profile.pb.gz", "--", *command)
            stacks = user_stacks(folder / "profile.pb.gz")
            ways = () if "age" in label else ("fp", "dwarf")
            theirs = "".join(f"   perf {way} {perf_share(command, folder, way):7.2%}" for way in ways)
            print(f"{label:10} {sum(stacks.values()):5} samples {whole_share(stacks):8.2%} whole{theirs}")


if __name__ == "__main__":
    main()
