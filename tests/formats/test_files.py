"""Reading and writing: untidy, damaged and hostile input, safe output, and other tools' reading of ours."""

import contextlib
import gzip
import json
import os
import pty
import struct
import subprocess
import time
import unittest
from xml.etree import ElementTree

from harness import SANITIZED, SOURCE, TRUESTACK, folded, run, truestack
from profiles import FORMATS, ReportCase, annotated_total, callgrind_of, fields_of, folded_text, message, pprof, varint

SAVED = SOURCE / "tests/formats/saved"
STACKS = {("main", "café au lait", "std::map<int, int>::at"): 1200, ("main", "rest"): 34}
HOSTILE = [b"</script><!--<script>", b'say "hi\\', b"a;b 7", b"two\nlines\r", b"\x1b[31m\xc2\x9bred", b"bad\xff\xfe",
           b"<b>&amp;]]>\xef\xbf\xbf", b"(1) \\N{x}|"]


def read_screen(terminal: int) -> bytes:
    """All that a terminal was sent. Reading ends with an error once its other side is closed."""
    shown = b""
    with os.fdopen(terminal, "rb", 0) as screen, contextlib.suppress(OSError):
        while more := screen.read(4096):
            shown += more
    return shown


class Reading(ReportCase):
    def test_untidy_text_reads_like_clean_text(self):
        for clean in (folded_text(STACKS), callgrind_of(STACKS)):
            expected = self.json(self.file(clean))
            self.assertEqual(expected["total"], 1234)
            for untidy in (
                clean.replace("\n", "\r\n"),
                clean.replace("\n", "\r"),
                "\n\n" + clean.replace("\n", " \t\r\n\r\n"),
                "\ufeff" + clean.rstrip(),
                "# made by hand 2\n" + clean,
                gzip.compress(clean.encode()),
            ):
                self.assertEqual(self.json(self.file(untidy)), expected)

    def test_each_format_is_read_from_a_pipe(self):
        for name in ("folded", "pprof", "callgrind"):
            data = self.convert(self.file(STACKS), "saved", "-f", name).read_bytes()
            result = subprocess.run([TRUESTACK, "report", "-", "-f", "json"], input=data, capture_output=True)
            self.assertEqual(json.loads(result.stdout)["total"], 1234)

    def test_marks_and_cuts_in_folded_stacks_are_understood(self):
        stacks = {("[cut: no rule]", "a_[t]", "b_[i]", "c_[j]", "d_[k]"): 1, ("main",): 3}
        saved = self.convert(self.file(stacks), "saved.pb.gz")
        self.assertEqual(self.stacks(saved, "--marks"), stacks)
        self.assertIn(("[cut: no rule]", "a", "b", "c", "d"), self.stacks(saved))
        self.assertRegex(truestack("report", saved).stdout, r"Whole stacks: 75.00%\n +25.00% \[cut: no rule\] +\w")

    def test_callgrind_compression_and_events(self):
        profile = self.file(
            "positions: instr line\nevents: Ir Dr\nob=(1) /a\nfl=(1) a.c\nfn=(1) main\n0x10 5 3 1\n+2 * 4\n"
            "jump=1 +9 *\n* *\ncob=(2) /b\ncfi=(2) b.c\ncfn=(2) copy\ncalls=6 0x40 9\n+1 -1 20 7\n"
            "ob=(2)\nfl=(2)\nfn=(2)\n0x40 9 15 7\nfi=(3) b.h\n+4 2 5\n"
        )
        self.assertEqual(self.costs(profile), {"main": (7, 27), "copy": (20, 20)})
        self.assertEqual(self.costs(profile, "--event", "Dr"), {"main": (1, 8), "copy": (7, 7)})
        self.assertEqual(self.json(profile)["functions"][0]["module"], "b")
        self.assert_refused("only: Ir Dr", "report", profile, "--event", "Dw")

    def test_every_callgrind_file_that_callgrind_annotate_reads(self):
        for text in (
            "version: 1\ncreator: callgrind-0.9\npositions: addr line\nevents: Ir\nsummary: 7\nfl=a\nfn=f\n0x10 1 7\n",
            "desc: I1 cache: 1 B\ncmd: a\nevents: Ir I2mr\nfl=a\nfn=f\n1 3 .\n2 . 1\n3 4\nsummary: 7 1\n",
            "events: Time_(10ns) Memory_(bytes)\nfl=(1) a\nfn=(1) f\n1 7 -8\n",
            "events: Ir\nfl=a\nfn=f\n1 3\nwhat is this\n2 4\nfn=(9)\n",
            "events: Ir\nfl=a\nfn=f\n1 7\ncfn=g\ncalls=1\n1 0\ncfn=h\n",
            "events: $cost\nfl=a\nfn=f\n1 7.0\n",
        ):
            with self.subTest(text):
                self.assertRegex(run("callgrind_annotate", "--auto=no", self.file(text)).stdout, r"\n *7 .*a:f")
                self.assertEqual(self.costs(self.file(text))["f"], (7, 7))
        cut = self.file("creator: callgrind-3.19\nevents: Ir\nsummary: 9\nfn=f\n1 7\n")
        self.assertTrue(self.json(cut)["partial"])

    def test_formats_that_we_do_not_read_are_named(self):
        for content, words in (
            (struct.pack("<8Q", 0, 3, 0, 10000, 0, 1, 1, 0x1000), "gperftools CPU profile"),
            (struct.pack(">8I", 0, 3, 0, 10000, 0, 1, 1, 0x1000), "gperftools CPU profile"),
            (b"FLR\0\0\2\0\1" + bytes(60), "JFR"),
            (folded_text(STACKS).encode("utf-16"), "UTF-16"),
            (folded_text(STACKS).encode("utf-16-be"), "UTF-16"),
            ('{"$schema": "speedscope",\n "x": 1\n}', "JSON"),
            (TRUESTACK.read_bytes()[:999], "truestack record"),
        ):
            self.assert_refused(words, "report", self.file(content))
        self.assertEqual(self.json(self.file("{main};a 1\n<module>;b 2\n"))["total"], 3)

    def test_bad_input_names_the_file_and_the_cause(self):
        whole = self.convert(self.file(STACKS), "whole.pb.gz").read_bytes()
        graph = self.convert(self.file(STACKS), "whole.callgrind").read_text()
        for content, words in (
            ("", "bad: it is empty"),
            ("Dear colleague,\n", "not a profile"),
            (folded_text(STACKS).encode("utf-16"), "not a profile"),
            ("main 1\r\nmain;work many\r\n", 'bad, line 2: "many" is no count'),
            ("main 1\nmain -5\n", "line 2"),
            (f"a {2**62}\nb 1\n", "limit"),
            (whole[:-20], "cut short"),
            (gzip.decompress(whole)[:-3], "cut short"),
            (graph[: graph.index("totals:")], "cut short"),
            ("events: Ir\nfn=a\n1 -4\n", "negative"),
            (pprof([([b"a"], -1, 1, b"t")]), "negative"),
            (gzip.decompress(whole) + message((2, message((1, 99), (2, 1)))), "a location is missing"),
        ):
            self.assert_refused(words, "report", self.file(content, "bad"))
        self.assert_refused("No such file", "report", self.folder / "absent")
        self.assert_refused("Is a directory", "report", self.folder)
        self.assert_refused("truestack record", "report", cwd=self.folder)

    def test_lies_and_bombs_end_at_once_under_a_memory_cap(self):
        head = message((1, message((1, 1))), (6, b""), (6, b"samples"))
        cap = [] if SANITIZED else ["prlimit", f"--as={2 << 30}"]
        for start, filling, words in (
            (head + b"\x32" + varint(1 << 40), b"a", "claims"),
            (head, b"\0", "malformed"),
            (b"main;", b"a", "longer than the limit"),
        ):
            bomb = self.file(gzip.compress(start) + gzip.compress(filling * (1 << 20)) * 3000, "bomb")
            self.assertIn(words, run(*cap, TRUESTACK, "report", bomb, status=2).stderr)

    def test_files_saved_by_the_first_version_open_whole(self):
        for name in ("first.pb.gz", "first.callgrind"):
            report, then = self.json(SAVED / name), json.loads((SAVED / f"{name}.json").read_text())
            for key in ("functions", "arcs", "threads"):
                self.assertCountEqual([{k: row[k] for k in then[key][0]} for row in report[key]], then.pop(key))
            self.assertEqual({key: report[key] for key in then}, then)
        stacks = folded((SAVED / "first.folded").read_text())
        self.assertEqual(self.stacks(SAVED / "first.pb.gz", "--marks", "--threads"), stacks)
        rewritten = self.convert(SAVED / "first.callgrind", "first.callgrind").read_text()
        for line in (SAVED / "first.callgrind").read_text().splitlines():
            if "build-id" in line:
                self.assertIn(line.split()[-1], rewritten)


class Writing(ReportCase):
    def test_the_format_is_the_option_or_else_the_ending(self):
        for name, start in (("a.json", "{"), ("a.SVG", "<?xml"), ("a.html", "<!doctype"), ("a.dot", "digraph"),
                            ("callgrind.out.7", "# callgrind"), ("a.folded", "main;"), ("a", "Total: 1,234")):
            self.assertTrue(self.convert(self.file(STACKS), name).read_text().startswith(start), name)
        self.assertTrue(self.convert(self.file(STACKS), "a.json", "-f", "folded").read_text().startswith("main;"))
        self.assert_refused("use one of text, tree", "report", self.file(STACKS), "-f", "pdf")

    def test_tree_and_graph_show_who_calls_whom(self):
        profile = self.file({("main", "a", "c"): 3, ("main", "b_[t]", "c"): 6, ("main", "a", "a"): 1})
        tree = truestack("report", profile, "-f", "tree").stdout.splitlines()[3:]
        self.assertEqual([line[32:] for line in tree], ["main", "├ b  (tail-calls)", "│ └ c", "└ a", "  ├ c", "  └ a"])
        graph = truestack("report", profile, "-f", "graph").stdout
        self.assertRegex(graph, r"30.00% +3 +< a \[4\]\n +60.00% +6 +< b \[3\] \(tail call\)\n +90.00% .*\[2\] c\n")
        self.assertRegex(graph, r"\[4\] a  <cycle 1>\n.*> c \[2\]\n.*> a \[4\] \(recursive\)")

    def test_pictures_shorten_long_template_names(self):
        profile = self.file({(f"std::map<{'a' * 70}, std::less<int> >::operator<<",): 1})
        self.assertIn('"std::map<...>::operator<<\\n', truestack("report", profile, "-f", "dot").stdout)
        self.assertIn(">std::map&lt;...&gt;::operator&lt;&lt;<", truestack("report", profile, "-f", "svg").stdout)

    def test_hostile_names_stay_text_in_every_format(self):
        profile = self.file(pprof([([b"main", name], 10, 1, name) for name in HOSTILE], source=HOSTILE[3]))
        output = {name: self.convert(profile, name, "-f", name, "--threads") for name in FORMATS}
        for name in set(FORMATS) - {"pprof"}:
            self.assertNotRegex(output[name].read_bytes().decode(), "[\x00-\x08\x0b-\x1f\x7f-\x9f]", name)
        names = {"main", *(name.decode(errors="replace") for name in HOSTILE)}
        self.assertEqual(set(self.costs(output["pprof"])), names)
        self.assertEqual([len(stack) for stack in folded(output["folded"].read_text())], [3] * len(HOSTILE))
        self.assertEqual(sorted(self.costs(output["callgrind"]).values()), [(0, 80)] + [(10, 10)] * len(HOSTILE))
        self.assertEqual(annotated_total(output["callgrind"]), 80)
        self.assertNotIn("<!--", output["html"].read_text())
        for picture in (output["svg"].read_text(), run("dot", "-Tsvg", output["dot"]).stdout):
            text = "".join(ElementTree.fromstring(picture.encode()).itertext())
            for name in ("</script><!--<script>", 'say "hi\\', "<b>&amp;]]>", "(1) \\N{x}|", "two\\x0alines"):
                self.assertIn(name, text)

    def test_other_tools_show_our_totals(self):
        for source in (self.file(STACKS), SAVED / "first.pb.gz", SAVED / "first.callgrind"):
            report = self.json(source)
            total, hottest = report["total"], report["functions"][0]
            top = run("go", "tool", "pprof", "-top", self.convert(source, "ours.pb.gz"))
            self.assertIn(f" of {total} total", top.stdout)
            self.assertRegex(top.stdout, rf"\n +{hottest['self']} .*% +{hottest['name']}")
            self.assertEqual(annotated_total(self.convert(source, "ours.callgrind")), total)
            drawn = run("dot", "-Tsvg", self.convert(source, "ours.dot"))
            self.assertIn(f"{total:,} {report['unit']}", drawn.stdout)
            self.assertEqual(drawn.stderr, "")

    def test_pprof_ids_count_from_one_with_no_gaps_as_parca_demands(self):
        part = self.convert(SAVED / "first.pb.gz", "part.pb.gz", "--thread", "worker")
        profile = fields_of(gzip.decompress(part.read_bytes()))
        for table in (profile[3], profile[4], profile[5]):
            self.assertEqual([fields_of(entry)[1] for entry in table], [[i + 1] for i in range(max(len(table), 2))])

    def test_a_failure_leaves_the_old_output_and_nothing_else(self):
        folder = self.folder / "out"
        folder.mkdir()
        (folder / "old").write_text("old")
        self.assert_refused("no count", "report", self.file("a 1\nb\n"), "-o", folder / "old")
        for name in FORMATS:
            full_disk = ["sh", "-c", 'trap "" XFSZ; exec prlimit --fsize=20 "$@"', "sh", TRUESTACK]
            result = run(*full_disk, "report", self.file(STACKS), "-f", name, "-o", folder / "old", status=2)
            self.assertIn("File too large", result.stderr)
        self.assertEqual([(path.name, path.read_text()) for path in folder.iterdir()], [("old", "old")])
        self.assert_refused("would be lost", "report", self.file(STACKS), "-o", self.file(STACKS))
        self.assert_refused("No such file", "report", self.file(STACKS), "-o", folder / "absent/out")

    def test_output_follows_a_link_and_keeps_permissions(self):
        target = self.file("old", "target")
        target.chmod(0o600)
        (self.folder / "link").symlink_to("target")
        self.assertTrue(self.convert(self.file(STACKS), "link", "-f", "folded").is_symlink())
        self.assertEqual((folded(target.read_text()), target.stat().st_mode & 0o777), (STACKS, 0o600))

    def test_output_goes_into_a_fifo_and_to_the_end_of_standard_output(self):
        fifo, log = self.folder / "fifo", self.file("before 1\n", "log")
        os.mkfifo(fifo)
        command = [TRUESTACK, "report", self.file(STACKS), "-f", "folded", "-o"]
        with subprocess.Popen([*command, fifo]):
            self.assertEqual(folded(fifo.read_text()), STACKS)
        with log.open("a") as stream:
            subprocess.run([*command, "/dev/stdout"], stdout=stream, check=True)
        self.assertEqual(folded(log.read_text()), {("before",): 1} | STACKS)

    def test_colour_is_only_for_a_terminal(self):
        def on_terminal(**environment: str) -> bytes:
            ours, theirs = pty.openpty()
            with os.fdopen(theirs, "wb") as terminal:
                subprocess.run([TRUESTACK, "report", self.file(STACKS)], stdout=terminal, env=environment, check=True)
            return read_screen(ours)

        self.assertIn(b"\x1b[31m", on_terminal(TERM="xterm"))
        self.assertNotIn(b"\x1b", on_terminal(TERM="xterm", NO_COLOR="1"))
        self.assertNotIn("\x1b", truestack("report", self.file(STACKS)).stdout)

    def test_a_long_job_shows_progress_on_a_terminal_and_erases_it(self):
        ours, theirs = pty.openpty()
        command = [TRUESTACK, "report", self.file(STACKS), "-", "-o", self.folder / "slow"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=theirs, env={"TERM": "xterm"}) as report:
            os.close(theirs)
            # The pipe takes this only once the first file has been read, which starts the clock.
            report.stdin.write(b"main 1\n" * 100_000)
            time.sleep(1.1)
        self.assertRegex(read_screen(ours), rb"\rReading standard input: \d+%.*\r\x1b\[K$")


if __name__ == "__main__":
    unittest.main()
