"""Callgrind files that Valgrind wrote on other machines, against callgrind_annotate."""

import os
import re
import unittest
from collections import Counter
from pathlib import Path

from harness import run
from profiles import FORMATS, ReportCase, annotated_total

FILES = sorted((Path(os.environ["TRUESTACK_SHARED"]) / "public/callgrind").glob("*.callgrind"))


def annotated_selves(path):
    """Self costs by name. callgrind_annotate lists a function once for each file and recursion level."""
    text = run("callgrind_annotate", "--auto=no", "--threshold=100", "--show=Ir", "--show-percs=no", path).stdout
    costs = Counter()
    for cost, name in re.findall(r"^ *([\d,]+)  [^:\n]*:(.*?)(?:'\d+)?(?: \[[/?][^\n]*\])?$", text, re.MULTILINE):
        costs[name] += int(cost.replace(",", ""))
    return +costs


class PublicFiles(ReportCase):
    def test_totals_and_self_costs_are_those_of_callgrind_annotate(self):
        self.assertTrue(FILES)
        for path in FILES:
            with self.subTest(path.name):
                report = self.json(path)
                self.assertEqual(report["total"], annotated_total(path))
                self.assertTrue(all(f["self"] <= f["inclusive"] <= report["total"] for f in report["functions"]))
                selves = Counter()
                for function in report["functions"]:
                    selves[function["name"]] += function["self"]
                rewritten = self.convert(path, "again.callgrind")
                self.assertEqual(+selves, annotated_selves(rewritten))
                # It takes the cost of an arc with no calls for the caller's own.
                if "calls=0 " not in path.read_text():
                    self.assertEqual(+selves, annotated_selves(path))

    def test_each_goes_to_every_format_with_its_total(self):
        for path in FILES:
            total = self.json(path)["total"]
            for name in FORMATS:
                output = self.convert(path, "output", "-f", name)
                if total and name in ("folded", "pprof", "callgrind"):
                    self.assertEqual(self.json(output)["total"], total)


if __name__ == "__main__":
    unittest.main()
