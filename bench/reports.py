"""How the time of each report grows with its input: CPU seconds at three sizes, each ten times the last.

The number of functions grows with the number of stacks.
"""

import random
import tempfile
from pathlib import Path

from harness import TRUESTACK, run
from profiles import FORMATS, Sample, Stacks, folded_text, perf_script
from timing import measure

SIZES = 3_000, 30_000, 300_000
RUNS = 3


def make_stacks(count: int, seed: int) -> Stacks:
    """Each stack branches off an earlier one, as a program's do."""
    chance = random.Random(seed)
    names = [f"app::part{i % 97}::Table<std::string, int>::function_{i}" for i in range(count // 5)]
    found: list[tuple[str, ...]] = [("_start", "main")]
    while len(found) < count:
        trunk = chance.choice(found)
        found.append(trunk[: max(2, min(16, len(trunk) - 1))] + tuple(chance.choices(names, k=chance.randint(1, 3))))
    return {stack: chance.randint(1, 9) for stack in found}


def make_inputs(folder: Path, count: int) -> None:
    folder.mkdir()
    stacks = make_stacks(count, count)
    (folder / "in.folded").write_text(folded_text(stacks))
    samples = [Sample(stack, "cpu-clock", 10**6, i * 10**6, 10 + i % 50) for i, stack in enumerate(stacks)]
    (folder / "in.script").write_text(perf_script(samples))
    for name in ("in.pb.gz", "in.callgrind"):
        run(TRUESTACK, "report", folder / "in.folded", "-o", folder / name)


def jobs() -> list[list[str]]:
    return [
        ["report", "in.folded"],
        ["report", "in.script"],
        *(["report", "in.pb.gz", "-f", name] for name in FORMATS),
        *(["report", "in.callgrind", "-f", name] for name in ("text", "graph", "html", "callgrind")),
        ["report", "in.pb.gz", "--focus", "part1", "--collapse-recursion"],
        ["report", "in.callgrind", "--focus", "part1"],
        ["report", "in.pb.gz", "in.pb.gz"],
        *(["diff", "in.pb.gz", "in.folded", "-f", name] for name in ("text", "json", "html")),
    ]


def seconds(folder: Path, job: list[str]) -> float:
    arguments = [folder / word if word.startswith("in.") else word for word in job]
    return min(measure(TRUESTACK, *arguments, "-o", folder / "out").cpu for _ in range(RUNS))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folders = [Path(name) / str(size) for size in SIZES]
        for folder, size in zip(folders, SIZES):
            make_inputs(folder, size)
        print(f"{'stacks':56}{''.join(f'{size:9,}' for size in SIZES)}   growth")
        for job in jobs():
            times = [seconds(folder, job) for folder in folders]
            figures = "".join(f"{time:9.3f}" for time in times)
            print(f"{' '.join(job):56}{figures}{times[-1] / times[-2]:9.1f}", flush=True)


if __name__ == "__main__":
    main()
