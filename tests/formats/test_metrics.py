"""Several events in one profile: their units, their columns in each format, and their times."""

import gzip
import json
import random
import re
import unittest

from harness import SOURCE, run, truestack
from profiles import ReportCase, Sample, fields_of, perf_script, pprof_with_columns, sums

SAVED = SOURCE / "tests/formats/saved"
MS = 1_000_000
EVENTS = "Ir Dr Dw I1mr D1mr D1mw ILmr DLmr DLmw Bc Bcm Bi Bim".split()
SIMULATED = f"""pid: 7
cmd: ./walk rows
desc: D1 cache: 32768 B, 64 B, 8-way associative
desc: Trigger: Program termination
positions: instr line
events: {" ".join(EVENTS)}
fl=a.c
fn=main
0x10 1 100 20 10 1 2 3 1 1 1 30 4 5 2
jcnd=7/30 0x18 3
* *
+2 2 5
jump=9 0x10 1
* *
cfn=walk
calls=3 0x40 9
+1 2 1000 500 0 0 400 0 0 50
fn=walk
0x40 9 1000 500 0 0 400 0 0 50
"""


def random_samples(chance: random.Random) -> list[Sample]:
    def stack() -> tuple[str, ...]:
        return ("main", *(f"f{chance.randrange(4)}" for _ in range(chance.randrange(4))))

    return [
        Sample(stack(), *chance.choice([("cpu-clock", MS), ("page-faults", chance.randint(1, 900))]), time, tid)
        for time in range(0, 2000 * MS, 5 * MS)
        for tid in [chance.choice([10, 11, 20])]
    ]


class Columns(ReportCase):
    def totals(self, *arguments):
        return {metric["name"]: metric["total"] for metric in self.json(*arguments)["metrics"]}

    def test_each_event_weighs_its_periods_in_every_saved_format(self):
        samples = random_samples(random.Random(1))
        text = self.file(perf_script(samples))
        saved = self.convert(text, "saved.pb.gz")
        for event, unit, scale in (("cpu-clock", "samples", MS), ("page-faults", "page-faults", 1)):
            expected = sums([s for s in samples if s.event == event], scale)
            for profile in (text, saved):
                self.assertEqual(self.stacks(profile, "--event", event), expected)
            graph = self.convert(saved, "saved.callgrind")
            self.assertEqual(self.costs(graph, "--event", event), self.costs(text, "--event", event))
            report = self.json(self.convert(graph, "again.pb.gz"), "--event", event)
            self.assertEqual((report["unit"], report["total"]), (unit, sum(expected.values())))
        faults = sum(s.period for s in samples if s.event == "page-faults")
        top = run("go", "tool", "pprof", "-top", "-sample_index=page-faults", saved).stdout
        self.assertIn(f" of {faults} total", top)

    def test_another_tools_pprof_keeps_its_columns(self):
        types = [("alloc_objects", "count"), ("alloc_space", "bytes"), ("inuse_space", "bytes")]
        heap = self.file(pprof_with_columns(types, {("main", "a"): [1, 100, 0], ("main", "b"): [0, 0, 7]}))
        written = fields_of(gzip.decompress(self.convert(heap, "again.pb.gz").read_bytes()))
        strings = [text.decode() for text in written[6]]
        self.assertEqual([(strings[t[1][0]], strings[t[2][0]]) for t in map(fields_of, written[1])], types)
        self.assertEqual(strings[written[14][0]], "inuse_space")
        for profile in (self.folder / "again.pb.gz", self.convert(heap, "heap.callgrind")):
            self.assertEqual(self.totals(profile), {"alloc_objects": 1, "alloc_space": 100, "inuse_space": 7})
            self.assertEqual(self.json(profile)["unit"], "bytes")

    def test_an_event_with_negative_values_is_left_out_and_the_others_are_read(self):
        profile = self.file("events: Time Memory\nfn=a\n1 5 -32\n2 6 8\n")
        self.assertEqual(self.totals(profile), {"Time": 11})
        self.assert_refused("negative", "report", profile, "--event", "Memory")

    def test_callgrind_keeps_its_events_jumps_and_descriptions(self):
        again = self.convert(self.convert(self.file(SIMULATED), "once.callgrind"), "twice.callgrind")
        totals = [1105, 520, 10, 1, 402, 3, 1, 51, 1, 30, 4, 5, 2]
        line = next(line for line in run("callgrind_annotate", again).stdout.splitlines() if "TOTALS" in line)
        self.assertEqual([int(n.replace(",", "")) for n in re.findall(r"([\d,]+) \(", line)], totals)
        for kept in ("jcnd=7/30 0x18 3", "jump=9 0x10 1", "pid: 7", *re.findall("desc:.*", SIMULATED)):
            self.assertIn(kept + "\n", again.read_text())
        through_pprof = self.totals(self.convert(again, "stacks.pb.gz"))
        self.assertEqual([through_pprof[event] for event in EVENTS], totals)

    def test_cycles_are_estimated_as_kcachegrind_does(self):
        main, walk = 105 + 10 * (1 + 2 + 3 + 4 + 2) + 100 * 3, 1000 + 10 * 400 + 100 * 50
        profile = self.file(SIMULATED)
        self.assertEqual(self.costs(profile, "--event", "CEst"), {"main": (main, main + walk), "walk": (walk, walk)})
        self.assertNotIn("CEst", self.convert(profile, "saved.callgrind").read_text())
        self.assertEqual(self.totals(profile, profile)["CEst"], 2 * (main + walk))

    def test_a_gate_judges_the_event_that_it_is_given(self):
        old, new = self.file(SIMULATED, "old"), self.file(SIMULATED.replace(" 400 ", " 800 "), "new")
        for event, status in (("Ir", 0), ("Bcm", 0), ("D1mr", 1), ("CEst", 1), ("absent", 2)):
            truestack("diff", old, new, "--event", event, "--fail-above", 2, status=status)


class Units(ReportCase):
    def run_of(self, name, event, period, count):
        return self.file(perf_script([Sample(("main",), event, period, i * MS) for i in range(count)]), name)

    def test_profiles_compare_and_merge_in_the_events_unit_whatever_their_periods(self):
        for event, scale in (("page-faults", 1), ("cpu-clock", 1000)):
            coarse = self.run_of("coarse", event, 1000 * scale, 10)
            fine = self.run_of("fine", event + ":u", 100 * scale, 100)
            change = json.loads(truestack("diff", coarse, fine, "-f", "json", "--fail-above", 0).stdout)
            self.assertEqual(change["old_total"], change["new_total"])
            self.assertEqual(self.json(coarse, fine)["total"], 2 * change["old_total"])

    def test_unlike_events_are_never_added_or_compared(self):
        files = self.run_of("time", "cpu-clock", MS, 3), self.run_of("faults", "page-faults", 5, 3)
        for command in ("report", "diff"):
            self.assert_refused("one counts cpu-clock and the other page-faults", command, *files)

    def test_time_in_uneven_amounts_is_right_to_a_sample_under_every_frame(self):
        chance = random.Random(2)
        samples = [Sample(("main",), "cpu-clock", MS, 0)]
        for i in range(600):
            samples.append(Sample(("main", f"a{i % 3}", f"b{i}"), "cpu-clock", chance.randrange(MS // 2), i))
        for name, (_, inclusive) in self.costs(self.file(perf_script(samples))).items():
            self.assertAlmostEqual(inclusive, sum(s.period for s in samples if name in s.stack) / MS, delta=1)

    def test_the_first_versions_samples_of_an_event_are_read_in_its_unit(self):
        old = SAVED / "first-page-faults.pb.gz"
        report = self.json(old)
        self.assertEqual((report["unit"], report["total"]), ("page-faults", 35 * 60))
        truestack("diff", old, self.run_of("new", "page-faults", 21, 100), "--fail-above", 0)

    def test_folded_fractions_keep_their_shares_and_are_written_back(self):
        text = "main;solve 0.015\nmain;step 0.0000025\nmain;write 12\n"
        self.assertEqual(truestack("report", "-f", "folded", self.file(text)).stdout, text)
        costs = self.costs(self.file("a 2.5e-05\nb .000075\n"))
        self.assertEqual(costs["b"][0], 3 * costs["a"][0])
        merged = truestack("report", "-f", "folded", self.file("a 0.5\n", "half"), self.file("a 2\n")).stdout
        self.assertEqual(merged, "a 2.5\n")


class Times(ReportCase):
    def test_a_range_keeps_the_samples_in_it_before_and_after_saving(self):
        chance = random.Random(3)
        samples = random_samples(chance)
        text = self.file(perf_script(samples))
        for profile in (text, self.convert(text, "saved.pb.gz")):
            for event, scale in (("cpu-clock", MS), ("page-faults", 1)):
                start = chance.randrange(1000)
                end = start + chance.randrange(100, 900)
                kept = [s for s in samples if s.event == event and start * MS <= s.time < end * MS and s.tid != 20]
                options = "--event", event, "--time", f"{start / 1000},{end / 1000}", "--process", 10
                self.assertEqual(self.stacks(profile, *options), sums(kept, scale))
        self.assertEqual(self.stacks(text, "--time", "0,"), self.stacks(text))

    def test_a_long_wait_is_spread_over_the_time_that_it_took(self):
        wait = Sample(("main", "[waiting]"), "cpu-clock", 200 * MS, 700 * MS)
        samples = [Sample(("main",), "cpu-clock", MS, 0), wait]
        self.assertEqual(self.stacks(self.file(perf_script(samples)), "--time", ".45,.55"), {("main", "[waiting]"): 50})

    def test_a_range_that_selects_nothing_is_an_error(self):
        timed = self.file(perf_script(random_samples(random.Random(4))))
        self.assert_refused("times up to 1.996 s", "report", timed, "--time", "5,6")
        self.assert_refused("has none", "report", self.file("a 1\n", "plain"), "--time", "0,1")
        for bad in ("1", "2,1", "a,b", "-1,2", "nan,1"):
            self.assert_refused("--time takes", "report", timed, f"--time={bad}")


if __name__ == "__main__":
    unittest.main()
