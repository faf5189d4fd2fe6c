"""Inlined frames, source lines and instructions, from a real recording; and which files a profile may have read."""

import re
import shutil
import unittest

from frame_oracles import addr2line_frames
from harness import SOURCE, run, truestack
from profiles import ReportCase, callgrind_of, inlined_frames, pprof

PROGRAM = SOURCE / "tests/formats/programs/words.cc"
HOT_LINE = next(i for i, line in enumerate(PROGRAM.read_text().splitlines(), 1) if "The hot line" in line)


class Recorded(ReportCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.program = cls.compile("words", "-O2", "-gdwarf-4", PROGRAM, compiler="g++")
        cls.profile = cls.folder / "words.pb.gz"
        truestack("record", "-F", 4000, "-o", cls.profile, cls.program, 30)

    def test_inlined_frames_are_those_of_addr2line(self):
        ours = {address: frames for address, frames in inlined_frames(self.profile, "words").items() if frames[0][2]}
        self.assertGreater(len(ours), 20)
        for frames, theirs in zip(ours.values(), addr2line_frames(self.program, list(ours)), strict=True):
            self.assertEqual([f"{file}:{line}" for _, file, line in frames], [place for _, place in theirs])

    def test_a_stack_reads_as_the_source_does(self):
        ends = {stack[-4:] for stack in self.stacks(self.profile, "--marks")}
        self.assertIn(("main", "words::tally", "words::spell[abi:cxx11]_[i]", "words::scramble_[i]"), ends)

    def test_annotate_shows_the_hot_line_and_its_instructions(self):
        text = truestack("report", self.profile, "-f", "annotate", "--focus", "words::scramble").stdout
        self.assertGreater(float(re.search(rf"([\d.]+)% +[\d,]+ .* {HOT_LINE} .*The hot line", text)[1]), 40)
        self.assertRegex(text, r"\bimul +\$0x2c1b3c6d")
        self.assertRegex(text, rf"% .* words.cc:{HOT_LINE}\n")

    def test_annotate_shows_the_lines_of_a_function_in_focus_whose_cost_is_all_inlined(self):
        text = self.convert(self.profile, "a.annotate", "--focus", "words::tally", "--min-percent", 50).read_text()
        self.assertRegex(text, r"or more\n\n.* words::tally .*\n.*words.cc\n")
        self.assertRegex(text, r"% .* \d+ .*spell\(")

    def test_source_and_instructions_are_in_a_private_file_unless_they_are_asked_for_in_the_page(self):
        page, companion = self.convert(self.profile, "a b.html"), self.folder / "a b.source.js"
        for text in "The hot line", "$0x2c1b3c6d":
            self.assertNotIn(text, page.read_text())
            self.assertIn(text, companion.read_text())
            self.assertNotIn(text, truestack("report", self.profile, "-f", "html").stdout)
        companion.chmod(0o644)
        self.convert(self.profile, page.name)
        self.assertEqual(companion.stat().st_mode & 0o777, 0o600)
        self.assertIn("The hot line", self.convert(self.profile, page.name, "--embed-source").read_text())
        self.assertNotIn("The hot line", self.convert(self.profile, page.name, "--no-source").read_text())
        self.assertFalse(companion.exists())

    def test_a_file_of_the_companions_name_that_is_not_ours_is_left_alone(self):
        mine = self.file("mine", "b.source.js")
        result = truestack("report", self.profile, "-o", self.folder / "b.html")
        self.assertIn("b.source.js is in the way", result.stderr)
        self.assertEqual(mine.read_text(), "mine")

    def test_a_stripped_recording_gets_its_names_later_from_a_sysroot(self):
        stripped, profile = self.folder / "stripped", self.folder / "stripped.pb.gz"
        run("strip", "-o", stripped, self.program)
        truestack("record", "-F", 4000, "-o", profile, stripped, 10)
        before = self.costs(profile)
        self.assertNotIn("words::tally", before)
        twin = self.folder / "root" / stripped.relative_to("/")
        twin.parent.mkdir(parents=True)
        stripped.unlink()
        shutil.copy("/bin/true", twin)
        self.assertEqual(self.costs(profile, "--sysroot", self.folder / "root"), before)
        shutil.copy(self.program, twin)
        self.assertGreater(self.costs(profile, "--sysroot", self.folder / "root")["words::scramble"][0], 0)


class Cycles(ReportCase):
    def test_no_line_in_mutual_recursion_costs_more_than_its_function(self):
        stacks = {("even", *("odd", "even") * depth, *["odd"] * odd): 10 for depth in range(5) for odd in (0, 1)}
        text = truestack("report", self.file(callgrind_of(stacks).replace("\n1 ", "\n2 ")), "-f", "annotate").stdout
        self.assertRegex(text, r"50.00% +50 +100.00% +100 +2 ")


class Trust(ReportCase):
    def shows(self, named, *options):
        profile = self.file(pprof([([b"main"], 1, 1, b"t")], source=bytes(named)), "inbox/profile")
        forms = ("html", "--embed-source"), ("annotate",)
        outputs = [truestack("report", profile, "-f", *form, *options, cwd=profile.parent) for form in forms]
        found = {"private words" in output.stdout for output in outputs}
        self.assertEqual(len(found), 1)
        return found.pop()

    def test_a_path_in_a_profile_is_not_enough_to_get_a_file_read(self):
        for name in ("inbox/.hidden", "elsewhere"):
            (self.folder / name).mkdir(parents=True)
        names = ("inbox/near.c", "elsewhere/far.c", "inbox/key", "inbox/.hidden/a.c")
        near, far, key, hidden = (self.file("private words\n", name) for name in names)
        link = self.folder / "inbox/link.c"
        link.symlink_to(key)
        self.assertTrue(self.shows(near))
        for path in (far, key, hidden, link, near.parent / "../elsewhere/far.c"):
            self.assertFalse(self.shows(path), path)
        self.assertTrue(self.shows(b"/built/on/another/machine/far.c", "--source", far.parent))


if __name__ == "__main__":
    unittest.main()
