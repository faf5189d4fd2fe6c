"""How long a profile of a million samples in 1,000 threads takes to write, to open in the page and to use there."""

import itertools
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable

from browser import Browser, Chromium, Firefox
from harness import TRUESTACK
from timing import measure

SAMPLES, THREADS, SECONDS, STACKS, FUNCTIONS = 1_000_000, 1000, 60, 200_000, 20_000
NAMES = [f"m{i % 97}::f{i}" for i in range(FUNCTIONS)]
DRAG_STEPS = 9


def make_stacks(chance: random.Random, shared: bool) -> list[tuple[str, ...]]:
    """About 30 frames deep. Like a program's, each branches off an earlier one; or, at worst, nothing is shared."""
    found: list[tuple[str, ...]] = [("_start", "main")]
    while len(found) < STACKS:
        trunk = chance.choice(found) if shared else found[0]
        trunk = trunk[: max(2, min(50, len(trunk) - chance.randrange(3)))]
        found.append(trunk + tuple(chance.choices(NAMES, k=chance.randint(2, 5) if shared else chance.randint(8, 48))))
    return found


def write_samples(path: Path, shared: bool) -> None:
    """As perf script prints them. Every stack is there at least once, and any thread may have any stack."""
    chance = random.Random(1)
    stacks = ["".join(f"\t1 {name} (a)\n" for name in reversed(stack)) for stack in make_stacks(chance, shared)]
    weights = list(itertools.accumulate(1 / (rank + 10) for rank in range(STACKS)))
    samples = stacks + chance.choices(stacks, cum_weights=weights, k=SAMPLES - STACKS)
    chance.shuffle(samples)
    with path.open("w") as out:
        for i, stack in enumerate(samples):
            second = 1 + i * SECONDS / SAMPLES
            out.write(f"w 1/{chance.randint(1, THREADS)} {second:.6f}: 1000000 cpu-clock:\n{stack}\n")


def report_seconds(*command: object) -> str:
    cost = measure(*command)
    return f"{cost.wall:5.2f} s ({cost.cpu:.2f} s of CPU, {cost.megabytes:.0f} MB)"


def page_cpu(browser: Browser) -> float:
    """The seconds of CPU that the page's thread has had since it loaded. Only Chromium tells."""
    metrics = browser.call("Performance.getMetrics")["metrics"] if isinstance(browser, Chromium) else []
    return float(sum(metric["value"] for metric in metrics if metric["name"] == "TaskDuration"))


def timed(browser: Browser, action: Callable[..., object], *arguments: object) -> tuple[float, float]:
    """The seconds, and those of CPU, until the result is on the screen."""
    cpu, start = 0 if action == browser.open else page_cpu(browser), time.monotonic()
    action(*arguments)
    browser.settle()
    return time.monotonic() - start, page_cpu(browser) - cpu


def time_page(browser: Browser, page: Path) -> None:
    if isinstance(browser, Chromium):
        browser.call("Performance.enable", timeDomain="threadTicks")
    found = {"open": [timed(browser, browser.open, page) for _ in range(3)]}
    places = [browser.place("#ticks", (step + 1) / (DRAG_STEPS + 1)) for step in range(DRAG_STEPS)]
    browser.mouse("down", browser.point("#ticks", 0.02))
    found["a step of a drag"] = [timed(browser, browser.mouse, "move", place) for place in places]
    found["its end"] = [timed(browser, browser.mouse, "up", places[-1])]
    found["zoom"] = [timed(browser, browser.click, "#flame", 0.001, 3.5 * 19)]
    found["reset"] = [timed(browser, browser.key, "Escape")]
    found["select"] = [timed(browser, browser.click, "#table tr[aria-selected] + tr")]
    found["invert"] = [timed(browser, browser.key, "i")]
    found["search"] = [timed(browser, browser.press, "/", "7")]
    for name, times in found.items():
        wall, cpu = (1000 * statistics.median(column) for column in zip(*times))
        print(f"  {type(browser).__name__:8} {name:16} {wall:5.0f} ms" + (f" ({cpu:.0f} ms of CPU)" if cpu else ""))
    assert not browser.problems, browser.problems


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        text, saved, page = (Path(name) / file for file in ("in.txt", "in.pb.gz", "out.html"))
        for shared in (True, False) if "--worst" in sys.argv else (True,):
            write_samples(text, shared)
            print(f"{STACKS:,} stacks that", "branch off one another" if shared else "share only their root")
            print("  perf script to pprof", report_seconds(TRUESTACK, "report", text, "-o", saved))
            for to in ("text", "folded", "svg", "html"):
                print(f"  pprof to {to:11}", report_seconds(TRUESTACK, "report", saved, "-f", to, "-o", page))
            print(f"  the page has {page.stat().st_size / 1e6:.1f} MB")
            for engine in (Chromium, Firefox):
                browser = engine()
                try:
                    time_page(browser, page)
                finally:
                    browser.close()


if __name__ == "__main__":
    main()
