"""How far `truestack depth` is above painted stacks, and its time beside `objdump -d`."""

import json
import tempfile
from pathlib import Path

from firmware_targets import ARM, CORES
from harness import SOURCE, TRUESTACK, run, truestack
from random_calls import program
from timing import measure

ROOTS = 100
ROOTS_IN_A_MEGABYTE = 1300


def build(folder: Path, core: str, seed: int, roots: int) -> tuple[Path, dict[str, bool]]:
    target, flags = CORES[core]
    text, reachable = program(seed, roots)
    (folder / "random.c").write_text(text)
    run(target.tool("gcc"), "-Os", *flags, "-I", SOURCE / "tests/depth/programs", folder / "random.c", "-nostdlib",
        *["-msmall-data-limit=0"] * (target != ARM), "-ffreestanding", "-Wl,--no-relax,-Ttext=0x10100", "-lgcc",
        "-o", folder / "random", timeout=1800)
    return folder / "random", reachable


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="truestack-") as name:
        for seed, core in enumerate(["cortex-m0", "cortex-m4f", "rv32imac"], 1000):
            built, reachable = build(Path(name), core, seed, ROOTS)
            painted = [int(line, 16) for line in run(f"qemu-{CORES[core][0].qemu}", built).stdout.split()]
            found = json.loads(truestack("depth", "--json", built, "root_*").stdout)
            bounds = {root["name"]: root["bytes"] for root in found}
            ratios = {root: bounds[root] / used for root, used in zip(reachable, painted)}
            print(f"{core}: {len(ratios)} programs, bound over painted: least {min(ratios.values()):.4f}, "
                  f"most where every path is taken {max(ratios[root] for root in ratios if reachable[root]):.4f}")
        built, _ = build(Path(name), "cortex-m3", 1, ROOTS_IN_A_MEGABYTE)
        size = int(run(ARM.tool("size"), built).stdout.splitlines()[1].split()[0])
        ours, peer = measure(TRUESTACK, "depth", built, runs=3), measure(ARM.tool("objdump"), "-d", built, runs=3)
        print(f"{size} bytes of Cortex-M3 code: {ours.wall:.2f} s, {ours.cpu:.2f} s of CPU; "
              f"objdump -d: {peer.wall:.2f} s")


if __name__ == "__main__":
    main()
