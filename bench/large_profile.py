"""How long a profile of a million samples in 200,000 distinct stacks takes to write, open and zoom."""

import random
import tempfile
import time
from pathlib import Path
from typing import Callable

from browser import Browser
from harness import TRUESTACK
from profiles import Stacks, folded_text
from timing import measure

STACKS, SAMPLES_EACH, FUNCTIONS = 200_000, 5, 20_000
NAMES = [f"project::module{i % 97}::function_{i}" for i in range(FUNCTIONS)]


def make_stacks(count: int, shared: bool = True, seed: int = 1) -> Stacks:
    """About 30 frames deep. Like a program's, each branches off an earlier one; or, at worst, nothing is shared."""
    chance = random.Random(seed)
    found: list[tuple[str, ...]] = [("_start", "main")]
    while len(found) < count:
        trunk = chance.choice(found) if shared else found[0]
        trunk = trunk[: max(2, min(50, len(trunk) - chance.randrange(3)))]
        found.append(trunk + tuple(chance.choices(NAMES, k=chance.randint(2, 5) if shared else chance.randint(8, 48))))
    stacks = dict.fromkeys(found, 1)
    weights = [1 / (rank + 10) for rank in range(count)]
    for stack in chance.choices(found, weights, k=count * SAMPLES_EACH - len(stacks)):
        stacks[stack] += 1
    return stacks


def report_seconds(*command: object) -> str:
    cost = measure(*command)
    return f"{cost.wall:5.2f} s ({cost.cpu:.2f} s of CPU, {cost.megabytes:.0f} MB)"


def time_page(browser: Browser, page: Path) -> None:
    actions: dict[str, Callable[[], object]] = {
        "open": lambda: browser.open(page),
        "zoom": lambda: browser.click("#flame", 0.001, 3.5 * 19),
        "reset": lambda: browser.press("Escape"),
        "select": lambda: browser.click("#table tr[aria-selected] + tr"),
        "invert": lambda: browser.press("i"),
        "search": lambda: browser.press("/", "7"),
    }
    for name, action in actions.items():
        start = time.monotonic()
        action()
        print(f"  page: {name:16} {1000 * (time.monotonic() - start):5.0f} ms")
    assert not browser.problems, browser.problems


def main() -> None:
    browser = Browser()
    with tempfile.TemporaryDirectory() as name:
        text, saved, output = (Path(name) / file for file in ("in.folded", "in.pb.gz", "out.html"))
        for shared in (True, False):
            stacks = make_stacks(STACKS, shared)
            text.write_text(folded_text(stacks))
            shape = "stacks that branch off one another" if shared else "stacks that share only their root"
            print(f"{len(stacks):,} {shape}, {sum(map(len, stacks)) / len(stacks):.0f} frames deep on average")
            print("  folded to pprof       ", report_seconds(TRUESTACK, "report", text, "-o", saved))
            print("  folded to html        ", report_seconds(TRUESTACK, "report", text, "-o", output))
            for to in ("text", "folded", "svg", "html"):
                print(f"  pprof to {to:13}", report_seconds(TRUESTACK, "report", saved, "-f", to, "-o", output))
            print(f"  page: size             {output.stat().st_size / 1e6:5.1f} MB")
            time_page(browser, output)
    browser.close()


if __name__ == "__main__":
    main()
