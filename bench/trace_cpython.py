"""Runs suites of CPython's own tests alone and traced, and lists each test whose result differs.

With no names it runs test_threading. test_signal and test_subprocess take a minute or two each.
"""

import argparse
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from harness import TRUESTACK, run


def results(tool: list[object], suite: str, folder: Path) -> dict[str, str]:
    report = folder / "results.xml"
    run(*tool, "/usr/bin/python3", "-m", "test", "--junit-xml", report, suite, status=None, timeout=3600, cwd=folder)
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        tags = {child.tag for child in case} & {"skipped", "failure", "error"}
        outcomes[case.attrib["name"]] = tags.pop() if tags else "ok"
    report.unlink()
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["test_threading"])
    with tempfile.TemporaryDirectory() as folder:
        for suite in parser.parse_args().suites:
            alone = results([], suite, Path(folder))
            traced = results([TRUESTACK, "trace", "-o", "trace.callgrind", "--"], suite, Path(folder))
            different = [name for name in alone | traced if alone.get(name) != traced.get(name)]
            print(f"{suite}: {len(alone)} tests, {len(different)} with another result when traced", flush=True)
            for name in different:
                print(f"  {name}: {alone.get(name)} alone, {traced.get(name)} traced")


if __name__ == "__main__":
    main()
