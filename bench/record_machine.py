"""Records whole machines: `record -a` in guests with Debian's kernel, with BPF and without it.

Usage: record_machine.py [amd64|arm64 ...] [--kills N]

Each guest also records as an ordinary user, and kills a recorder that uses BPF N times (20 by
default) to see that no program stays loaded. The amd64 guest has 128 possible CPUs.
"""

import argparse
import re
import shutil
import tempfile
from pathlib import Path

from harness import SOURCE, TRUESTACK, run
from recording import PROGRAMS, all_stacks, clock_readings, weight_under, whole_share

TRIPLETS = {"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}
RUNS = {
    "machine": "./truestack record -a -o machine.pb.gz ./halves threads 400 0.0008",
    "machine-wall": "./truestack record -a --wall -o machine-wall.pb.gz ./halves calls 20 0.01 200",
    "machine-no-bpf": "./deny bpf ./truestack record -a -o machine-no-bpf.pb.gz ./halves processes 400 0.0008",
    "command": "./truestack record -o command.pb.gz ./halves calls 30 0.01 200",
    "throttled": "sh throttle ./truestack record -o throttled.pb.gz ./halves calls 30 0.01",
    "user": "./deny root ./truestack record -o user.pb.gz ./halves calls 60 0.01",
    "user-threads": "./deny root ./truestack record -o user-threads.pb.gz ./halves threads 200 0.003",
}
PREPARE = """
chmod 755 /; chmod 777 .
sysctl -qw kernel.perf_event_paranoid=2
echo 'r=kernel.perf_event_max_sample_rate; sysctl -qw $r=250; "$@"; sysctl -qw $r=100000' >throttle
export LD_LIBRARY_PATH=/data/lib
"""
KILLS = """
for i in $(seq %d); do
    ./truestack record -a --wall -o /tmp/killed & recorder=$!
    until ls -l /proc/$recorder/fd | grep -q perf_event; do usleep 20000; done; usleep $((RANDOM * 3))
    kill -9 $recorder; wait
done 2>/dev/null
sleep 2; grep -c '.bpf]' /proc/kallsyms >loaded.txt; true
"""


def install(architecture: str, data: Path) -> None:
    if architecture != "amd64":
        shutil.copy(run(SOURCE / "scripts/build-static", architecture, timeout=None).stdout.splitlines()[-1], data)
        return
    (data / "lib").mkdir()
    run("strip", "-o", data / "truestack", TRUESTACK)
    for library in re.findall(r"=> (\S+)", run("ldd", TRUESTACK).stdout):
        if not re.search(r"/lib[cm]\.so", library):
            shutil.copy(library, data / "lib")


def try_guest(architecture: str, kills: int, data: Path) -> None:
    install(architecture, data)
    for name in ("deny", "halves"):
        run(f"{TRIPLETS[architecture]}-gcc", "-O2", "-D_GNU_SOURCE", "-o", data / name, PROGRAMS / f"{name}.c")
    script = "\n".join(f"{command} >{name}.out 2>{name}.err || cat {name}.err" for name, command in RUNS.items())
    print(run(SOURCE / "bench/boot-guest", architecture, data, PREPARE + script + KILLS % kills, timeout=None).stdout)
    for name in RUNS:
        stacks, clocks = all_stacks(data / f"{name}.pb.gz"), clock_readings((data / f"{name}.out").read_text())
        first, second = (weight_under(stacks, part) - weight_under(stacks, part, "[runnable]") for part in clocks)
        error = second / (first + second) - clocks["second"] / sum(clocks.values())
        capture = re.findall(r"Capture: (.*)", (data / f"{name}.err").read_text())[0]
        unsampled = weight_under(stacks, "[not sampled]") / sum(stacks.values())
        print(f"{architecture:6} {name:15} {whole_share(stacks):8.2%} whole, {100 * error:+5.1f} points off,",
              f"{sum(stacks.values())} samples for {sum(clocks.values()):.2f} s, {unsampled:.0%} missed; {capture}")
    print(f"{architecture:6} {int((data / 'loaded.txt').read_text())} BPF programs loaded after {kills} kills")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("architectures", nargs="*", default=TRIPLETS)
    options = parser.parse_args()
    for architecture in options.architectures:
        with tempfile.TemporaryDirectory() as folder:
            try_guest(architecture, options.kills, Path(folder))


if __name__ == "__main__":
    main()
