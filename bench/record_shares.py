"""How far the measured shares of a program are from the CPU times that it reports itself.

The program has 200 threads of 50 ms, half of them with stacks of 100 KB, and a main thread that
takes turns between a shallow stack, one of 100 KB and one of 1 MB. Errors are in percentage points.
"""

import tempfile
from pathlib import Path

from harness import TRUESTACK, run
from recording import build, share_errors, user_stacks, whole_share


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shares, profile = build("shares", folder), folder / "profile.pb.gz"
        ways: dict[str, list[object]] = {
            "default": [TRUESTACK, "record"],
            "stops": [TRUESTACK, "record", "--capture", "stop"],
            "timers": [build("deny", folder), "perf", TRUESTACK, "record"],
        }
        for way, command in ways.items():
            printed = run(*command, "-o", profile, shares).stdout
            stacks = user_stacks(profile)
            errors = " ".join(f"{part} {100 * error:+.2f}" for part, error in share_errors(printed, stacks).items())
            print(f"{way:8} {whole_share(stacks):7.2%} whole  {errors}", flush=True)


if __name__ == "__main__":
    main()
