"""How long a large x86-64 perf.data takes to become stacks, beside perf script and samply.

Usage: perf_data.py [MEGABYTES]

There are three files: of a small program, of six programs, and of a large one whose code is mostly met
only once. Reading code is a cost that does not grow with the samples. Each is 250 MB unless another size
is given, is recorded from the workloads once, and is then kept in the cache folder.
samply is used if it is on PATH or named by SAMPLY.
"""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from harness import TRUESTACK, run
from recording import workload
from timing import measure, peak_heap

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "truestack-workloads"
SETS = [["python"], ["sqlite", "cc1plus", "python", "zstd", "lua", "gmp"], ["cc1plus"]]
SAMPLE_BYTES, SECONDS_EACH = 8500, 1.0


def recording(programs: list[str], megabytes: int) -> Path:
    path = CACHE / f"perf-{'-'.join(programs)}-{megabytes}.data"
    if not path.exists():
        rate = min(15000, int(megabytes * 1e6 / SAMPLE_BYTES / SECONDS_EACH / len(programs)))
        each = "; ".join(f"timeout {2 * SECONDS_EACH} {shlex.join(workload(name))} >/dev/null" for name in programs)
        run("perf", "record", "-q", "-N", "-e", "cpu-clock:u", "-F", rate, "-m", 4096, "--call-graph", "dwarf",
            f"--max-size={megabytes}M", "-o", f"{path}.part", "sh", "-c", f"while :; do {each}; done", status=None)
        os.rename(f"{path}.part", path)
    return path


def compare(data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        commands: dict[str, tuple[object, ...]] = {"truestack report": (TRUESTACK, "report", data, "-f", "folded")}
        if samply := os.environ.get("SAMPLY") or shutil.which("samply"):
            commands["samply import"] = (samply, "import", "--save-only", "-o", f"{folder}/profile.json", data)
        results = {name: (measure(*command, runs=3), peak_heap(*command)) for name, command in commands.items()}
    ours = results["truestack report"][0]
    script = measure("perf", "script", "--no-inline", "-i", data)
    for name, ((wall, cpu, _), heap) in (*results.items(), ("perf script --no-inline", (script, 0))):
        print(f"{name:24} {wall:6.2f} s ({wall / ours.wall:5.1f}x)  CPU {cpu:6.2f} s ({cpu / ours.cpu:5.1f}x)",
              f" heap {heap:4.0f} MB" if heap else "")


def main() -> None:
    for programs in SETS:
        data = recording(programs, int(sys.argv[1]) if len(sys.argv) > 1 else 250)
        print(f"{data.stat().st_size / 1e6:.0f} MB of {', '.join(programs)}")
        compare(data)


if __name__ == "__main__":
    main()
