"""Kills the recorder with SIGKILL at random moments, and counts the programs left stopped or dead.

Usage: record_kills.py [TIMES]

Each of the four trials is made 200 times unless TIMES is given.
"""

import random
import sys
import tempfile
from pathlib import Path

from recording import Server, build, survives_killed_attach, survives_killed_launch, wait_until


def loaded_programs() -> int:
    return Path("/proc/kallsyms").read_text().count("_on_counter")


def main() -> None:
    times = int(sys.argv[1]) if sys.argv[1:] else 200
    chance = random.Random(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subject, program, deny = (build(each, folder) for each in ("subject", "server", "deny"))
        profile = folder / "profile.pb.gz"
        survived = sum(survives_killed_launch(subject, profile, chance) for _ in range(times))
        print(f"launched, on stops:  running after {survived} of {times} kills", flush=True)
        prefixes: dict[str, list[object]] = {"BPF": [], "stops": [deny, "bpf"], "timers": [deny, "perf"]}
        for way, prefix in prefixes.items():
            with Server(program) as server:
                answered = 0
                while answered < times and survives_killed_attach(server, prefix, profile, chance):
                    answered += 1
                print(f"attached, on {way}: answering after {answered} of {times} kills;", end=" ")
                print(f"{server.ask()} calls saw EINTR", flush=True)
        wait_until(lambda: not loaded_programs())
        print(f"BPF programs of ours still loaded: {loaded_programs()}")


if __name__ == "__main__":
    main()
