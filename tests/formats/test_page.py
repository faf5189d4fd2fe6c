"""The page, in Chromium and in Firefox, through its mouse and keys."""

import random
import re
import shutil
import unittest
from urllib.parse import parse_qsl, urlencode

from browser import Chromium, Firefox
from harness import SOURCE, run, truestack
from page_figures import READ_TABLE, Comparer, perf_script, random_callgrind, random_frames, random_samples
from profiles import ReportCase, callgrind_of, pprof

LEVEL = 19  # Pixels.
SAMPLES = [
    ([b"main", b"parse", b"lex"], 400, 10, b"ui"),
    ([b"main", b"parse", b"nest", b"nest", b"lex"], 200, 10, b"ui"),
    ([b"main", b"print"], 100, 10, b"ui"),
    ([b"worker", b"pack"], 150, 11, b"io"),
    ([b"[cut: no rule]", b"pack"], 100, 11, b"io"),
    ([b"child"], 50, 20, b"helper"),
]
KINDS = {("main", "plain"): 5, ("main", "in_[i]"): 5, ("main", "tail_[t]", "end"): 5, ("main", "jit_[j]"): 5,
         ("main", "kernel_[k]"): 5}


EXECUTOR = "std::__detail::_Executor<__gnu_cxx::__normal_iterator<char const*, std::string>, int, {}>::{}"
MANY = {("main", "big"): 90000, **{("main", f"small{i}", "malloc" if i % 100 == 7 else "leaf"): 5 for i in range(3000)}}


class Page:
    browser = None

    def setUp(self):
        if not self.engine.program:
            self.skip(f"there is no {self.engine.__name__}")
        if not self.browser:
            type(self).browser = self.engine()
            self.addClassCleanup(self.browser.close)
        self.texts, self.click, self.press = self.browser.texts, self.browser.click, self.browser.press

    def tearDown(self):
        problems, self.browser.problems = self.browser.problems, []
        self.assertEqual(problems, [])
        self.assertEqual([url for url in self.browser.requests if not url.startswith(("file:", "data:", "blob:"))], [])

    def show(self, profile=None, fragment=""):
        source = self.file("".join(f"line {number};\n" for number in range(1, 30)), "a.c")
        self.page = self.convert(self.file(profile or pprof(SAMPLES, source=bytes(source))), "page.html")
        self.browser.open(self.page, fragment)

    def show_difference(self, old, new):
        files = self.file(old, "old"), self.file(new, "new")
        truestack("diff", *files, "-o", self.folder / "diff.html")
        self.browser.open(self.folder / "diff.html")
        return files

    def address(self):
        return self.browser.evaluate("location.hash.slice(1)")

    def back(self):
        self.browser.evaluate("new Promise(done => { addEventListener('hashchange', () => done()); history.back(); })")
        self.browser.settle()

    def choose(self, box, words):
        option = f"[...box.options].find(o => o.text.trim().startsWith('{words}'))"
        self.browser.each(box, f"(box => (box.value = {option}.value, box.dispatchEvent(new Event('change'))))(e)")

    def search(self, text):
        self.browser.evaluate(f"location.hash = '{urlencode({'search': text})}'")
        self.browser.settle()
        return self.texts("#matched")[0], self.names()

    def tooltip(self):
        return [text.split(" · ")[0] for text in self.texts("#tooltip h3, #tooltip dd, #tooltip p:last-child")]

    def frame(self, across, depth, port="#flame"):
        """What the tooltip says of a frame: its name and its figures."""
        self.browser.point(port, across, (depth + 0.5) * LEVEL)
        self.browser.settle()
        return self.tooltip()

    def colours(self, canvas, y):
        """A row of a canvas's pixels."""
        [data] = self.browser.each(canvas, f"[...e.getContext('2d').getImageData(0, {y}, e.width, 1).data]")
        return [tuple(data[at : at + 4]) for at in range(0, len(data), 4)]

    def colour(self, across, depth):
        row = self.colours("#flame canvas", depth * LEVEL + 3)
        return row[int(across * len(row))]

    def names(self):
        return self.texts("#table td.name")

    def selected(self):
        return self.texts("#table [aria-selected=true] .name")

    def test_the_flame_graph_zooms_and_resets(self):
        self.show()
        self.assertEqual(self.frame(0.3, 2), ["parse", "60.0%", "0%"])
        self.assertEqual(self.frame(0.65, 2), ["print", "10.0%", "10.0%"])
        self.click("#flame", 0.3, 2.5 * LEVEL)
        self.assertEqual(self.frame(0.9, 3), ["nest", "20.0%", "0%"])
        self.click("#reset")
        self.assertEqual(self.frame(0.9, 3), [])

    def test_the_inverted_flame_graph_starts_from_the_leaves(self):
        self.show()
        self.click("#inverted")
        found = [self.frame(0.5, 1), self.frame(0.5, 2), self.frame(0.7, 1), self.frame(0.8, 2)]
        self.assertEqual(found, [["lex", "60.0%"], ["nest", "20.0%"], ["pack", "25.0%"], ["[cut: no rule]", "10.0%"]])

    def test_search_gives_the_matched_share_and_counts_a_stack_once(self):
        self.show()
        before = self.colour(0.3, 3)
        self.press("/", *"nest|lex")
        self.assertEqual((self.texts("#matched"), self.names()), (["60.0% matched"], ["lex", "nest"]))
        self.assertNotEqual(self.colour(0.3, 3), before)
        self.press("Enter", "Enter")
        self.assertEqual(self.selected(), ["nest"])

    def test_search_takes_modules_and_shortened_names_and_says_what_is_wrong_with_an_expression(self):
        long = EXECUTOR.format("true", "_M_dfs")
        samples = [("a", 1, 1, 0, "cycles", weight, ["main", name]) for name, weight in
                   ((long, 50), ("sys_read_[k]", 30), ("malloc", 15), ("a_" * 20 + "passes", 5))]
        self.show(perf_script(samples).replace("malloc (/app)", "malloc (/lib/libc.so.6)"))
        self.assertEqual(self.search("[kernel]")[0], "30.0% matched")
        self.assertEqual(self.search("libc.so.6"), ("15.0% matched", ["malloclibc.so.6"]))
        self.assertEqual(self.search("[waiting]")[0], "no match")
        self.assertEqual(self.search("_Executor<")[0], "50.0% matched")
        self.assertEqual(self.search(self.names()[0].removesuffix("app"))[0], "50.0% matched")
        self.assertEqual(self.search("std::__det…dfs")[0], "50.0% matched")
        self.assertRegex(self.search("(malloc")[0], "^Bad expression: unterminated")
        # Firefox gives up by itself.
        self.assertRegex(self.search(r"(\w+_?)+pass$")[0], "takes too long|no match")
        self.assertEqual(self.search("^mal+oc$")[0], "15.0% matched")

    def test_small_frames_show_their_matches_and_open(self):
        self.show(MANY)
        plain = set(self.colours("#flame canvas", 2 * LEVEL + 1))
        self.assertEqual(self.frame(0.95, 2), ["3,000 small frames", "14.3%"])
        self.assertEqual(self.search("malloc")[0], "0.14% matched")
        self.assertIn((0xC4, 0x15, 0xA3, 255), set(self.colours("#flame canvas", 2 * LEVEL + 1)) - plain)
        self.click("#flame", 0.95, 2.5 * LEVEL)
        first = self.frame(0.01, 2)[0]
        self.assertRegex(first, r"^small\d+$")
        self.click("#flame", 0.97, 2.5 * LEVEL)
        self.assertRegex(self.frame(0.01, 2)[0], rf"^(?!{first}$)small\d+$")

    def test_the_table_sorts_by_each_column(self):
        self.show()
        cells = self.texts("#table tr[aria-selected] td")
        self.assertEqual(cells[:6], ["lex", "60.0%", "60.0%", "pack", "25.0%", "25.0%"])
        self.click("#sort-inclusive")
        self.assertEqual(self.names()[0], "main")
        self.click("#sort-inclusive")
        self.assertEqual(self.names()[0], "child")
        self.click("#sort-name")
        self.assertEqual(self.names(), sorted(self.names()))

    def test_the_views_share_a_selection_that_the_address_keeps(self):
        self.show()
        self.click("#flame", 0.5, 3.5 * LEVEL)
        self.assertEqual((self.selected(), self.texts("#subject")), (["nest"], ["nest"]))
        self.assertEqual(self.texts(".arc.cycle text"), ["calls itself · 20.0%"])
        self.click('.node[data-column="-1"]')
        self.assertEqual(self.selected(), ["parse"])
        self.click("#source-tab")
        self.browser.open(self.page, self.address())
        self.assertEqual((self.selected(), self.frame(0.1, 4)[0]), (["parse"], "nest"))
        self.assertEqual(self.texts("#source .hottest td"), ["", "60.0%", "2", "line 2;"])
        self.click("#table tr[aria-selected]")
        self.back()
        self.assertEqual(self.selected(), ["parse"])

    def test_an_address_zooms_to_the_same_function_in_another_recording(self):
        self.show({("main", "a", "x"): 6, ("main", "b", "x", "y"): 4})
        self.click("#flame", 0.8, 3.5 * LEVEL)
        address = self.address()
        self.show({("main", "0", "z"): 9, ("main", "a", "x"): 1, ("main", "b", "x", "y"): 1}, address)
        self.assertEqual([self.frame(0.5, depth)[0] for depth in (2, 3)], ["b", "x"])
        self.show({("main", "0", "z"): 9, ("main", "c", "d", "x"): 1}, address)
        self.assertEqual(self.frame(0.9, 4)[0], "x")

    def test_back_and_sorting_keep_the_scroll_the_theme_and_the_selected_row(self):
        self.show({tuple(f"f{i}" for i in range(depth)): depth for depth in range(1, 120)}, "theme=light")
        self.browser.each("#flame, #table", "e.scrollTop = 380")
        self.browser.settle()
        self.assertEqual(self.frame(0.1, 1)[0], "f20")
        self.browser.each("#flame", "e.scrollTop = 418")
        self.browser.settle()
        self.assertEqual(self.tooltip()[0], "f22")
        self.click("#flame", 0.1, 5.5 * LEVEL)
        self.press("t")
        self.click("#sort-name")
        self.assertEqual(self.selected(), ["f26"])
        self.back()
        self.back()
        self.assertEqual(self.browser.each("#flame, #table", "Math.round(e.scrollTop)"), [418, 380])
        self.assertEqual(self.browser.evaluate("document.documentElement.dataset.theme"), "dark")

    def test_the_keys_start_from_the_selected_function(self):
        self.show(MANY, "function=big")
        self.press("1")
        self.assertEqual(self.tooltip()[0], "big")
        self.show(MANY, "function=small2000")
        self.press("1", "ArrowDown")
        self.assertEqual(self.tooltip()[0], "leaf")

    def test_a_thread_a_process_or_all_of_one_name_can_be_chosen(self):
        tasks = ("cc", 10, 10, 1), ("cc", 20, 20, 2), ("io", 20, 21, 4), ("ld", 30, 30, 8)
        self.show(perf_script((name, pid, tid, 0, "cycles", weight, [f"in{tid}"]) for name, pid, tid, weight in tasks))
        for words, total in ("io 21", "4"), ("cc 20", "6"), ("cc ×2", "7"), ("ld 30", "8"), ("All", "15"):
            self.choose("#thread", words)
            self.assertEqual(self.texts("#summary")[0].split()[0], total)

    def test_stalls_show_in_the_timeline_and_a_drag_chooses_one(self):
        def frames(tick):
            return {10: ["main", "rehash"], 30: ["main", "fsync", "[waiting]"]}.get(tick // 200, ["main", "serve"])

        self.show(perf_script(("d", 1, 1, tick / 1000, "cpu-clock", 10**6, frames(tick)) for tick in range(10000)))
        row = self.colours("#overall canvas", 20)
        for start, shows in (0.6, lambda red, blue: blue > red), (0.2, lambda red, blue: blue < red < 200):
            places = [x / len(row) for x, (red, _, blue, _) in enumerate(row) if shows(red, blue)]
            self.assertAlmostEqual(min(places), start, delta=0.004)
            self.assertAlmostEqual(max(places), start + 0.02, delta=0.004)
        self.assertEqual(self.texts("#states li"), ["Running", "Waiting", "Mostly in one rare function"])
        self.browser.point("#overall canvas", 0.21)
        self.assertEqual(self.tooltip()[1:], ["100%", "rehash"])
        self.browser.drag("#overall canvas", 0.605, 0.615)
        self.assertRegex(self.address(), r"^time=6\.0\d*,6\.1\d*$")
        self.browser.open(self.page, self.address())
        self.assertEqual((self.frame(0.5, 2)[:2], len(self.names())), (["fsync", "100%"], 3))
        self.click("#clear-range")
        self.assertEqual(self.frame(0.5, 2)[:2], ["serve", "96.0%"])

    def test_a_function_that_is_both_inlined_and_called_is_one_inverted_frame(self):
        self.show({("main", "a", "both_[i]"): 3, ("main", "both"): 3, ("main", "other"): 4}, "inverted=1")
        self.assertEqual(self.frame(0.1, 1), ["both", "60.0%"])
        self.click("#inline")
        self.assertEqual(self.frame(0.1, 1), ["other", "40.0%"])

    def test_the_panel_gives_each_cut_its_share_and_remedy(self):
        self.show()
        self.assertEqual(self.texts("#quality"), ["90.0% whole stacks"])
        self.click("#quality")
        self.assertRegex(self.texts(".reason")[1], "^10.0%Cut: no rule.*truestack check")
        self.click(".reason button")
        self.assertEqual(self.texts("#matched"), ["10.0% matched"])

    def test_keys_reach_every_view(self):
        self.show()
        self.press("1", "ArrowDown", "ArrowDown", "ArrowRight", "Enter")
        self.assertEqual((self.selected(), self.frame(0.1, 2)[0]), (["print"], "print"))
        self.press("Escape", "2", "Home", "ArrowDown")
        self.assertEqual((self.selected(), self.texts("#reset")), (["pack"], []))
        self.press("3", "ArrowLeft", "Enter", "f")
        self.assertEqual((self.texts("#subject"), self.names()), (["worker"], []))
        self.press("Escape", "4")
        self.assertEqual(self.texts("#source .hottest .text"), ["line 7;"])
        self.press("5", "i", "?")
        shown = self.texts("#overview h3, [aria-pressed=true], dialog h2")
        self.assertEqual(shown, ["Inverted", "Whole and cut stacks", "Run", "Keys"])

    def test_each_kind_of_frame_has_its_own_colour_in_both_themes(self):
        self.show(KINDS, "theme=light")
        light = {self.colour(across / 10, 2) for across in (1, 3, 5, 7, 9)}
        self.click("#theme")
        dark = {self.colour(across / 10, 2) for across in (1, 3, 5, 7, 9)}
        self.assertEqual(len(light | dark), 10)
        self.assertEqual(self.texts("#legend li"), ["Native", "Inlined", "Tail caller", "Kernel", "JIT"])

    def test_a_call_graph_has_calls_tail_calls_and_cycles_and_its_flames_are_called_estimates(self):
        graph = callgrind_of({("main", "odd", "even", "odd"): 70, ("main", "odd", "log"): 30})
        self.show(graph.replace("cfn=log\n", "cfn=log\n# truestack tail\n"), "function=odd")
        self.assertEqual(self.texts("#estimated"), ["Estimated from call arcs"])
        self.assertEqual(self.texts("#table [aria-selected=true] td"), ["odd", "70.0%", "100%", "2"])
        self.assertEqual(self.texts(".arc.tail text"), ["30.0%", "1 tail call"])
        self.assertCountEqual(self.texts(".arc.cycle text"), ["70.0% cycle", "1 call", "cycle", "1 call"])
        self.show()
        self.assertEqual(self.texts("#estimated"), [])

    def test_an_arc_gives_both_counts_and_the_callers_of_a_call_graph_add_up(self):
        self.show("events: Ir\nfn=a\n1 1\ncfn=f\ncalls=9990 1\n1 29\ncfn=f\n# truestack tail\ncalls=10 1\n2 1\n"
                  "fn=b\n1 9\ncfn=f\ncalls=1 1\n1 60\nfn=f\n1 90\n", "function=f")
        self.assertIn("10,000 calls, 10 tail", self.texts(".arc text"))
        self.press("6")
        found = [self.frame(across, depth, "#callers") for across, depth in ((0.5, 0), (0.1, 1), (0.9, 1))]
        self.assertEqual(found, [["f", "90.0%"], ["b", "60.0%"], ["a", "30.0%"]])

    def test_a_line_that_two_arcs_share_has_their_sum(self):
        self.show({("top", "a", "f"): 10, ("top", "b", "f"): 30, ("else",): 60}, "function=f&full=detail")
        self.assertCountEqual([text for text in self.texts(".arc text") if text], ["10.0%", "30.0%", "40.0%"])

    def test_names_are_told_apart_and_nothing_overflows_in_narrow_windows(self):
        names = [EXECUTOR.format(flag, method) for flag in ("true", "false") for method in ("_M_dfs", "_M_main")]
        stacks = {("main", name, "x" * 2000, name + "_too"): 5 for name in names}
        self.addCleanup(self.browser.resize, 1440, 900)
        for width in 960, 400:
            self.browser.resize(width, 900)
            self.show(stacks, f"function={'x' * 2000}&search=x")
            self.assertEqual(len(set(self.texts(".node text:not(.faint)"))), 9)
            texts = "[...e.querySelectorAll('text')].map(t => t.getBBox())"
            self.assertLessEqual(max(self.browser.each(".node", f"Math.max(...{texts}.map(b => b.x + b.width)) - "
                                                       "e.querySelector('.box').getBBox().width")), 0)
            self.show_difference(stacks, {**stacks, ("main", "new"): 1})
            for fragment in "", f"function={'x' * 2000}&search=x":
                self.browser.open(self.folder / "diff.html", fragment)
                self.assertGreater(min(self.browser.each("#search, td.name", "e.offsetWidth")), 100)
                self.assertEqual(self.browser.each("html, .bar, #table, #overview", "e.scrollWidth - e.clientWidth"),
                                 [0] * 6)

    def test_hostile_names_stay_text(self):
        name = b'</script><!--<img src=x onerror="alert(1)">\n\x1b\xff'
        self.show(pprof([([name], 2, 1, name), ([b"__proto__"], 1, 2, b"t")], source=name), "tab=constructor")
        shown = '</script><!--<img src=x onerror="alert(1)">\\x0a\\x1b\ufffd'
        self.assertEqual((self.names(), self.frame(0.1, 1)[0]), ([shown, "__proto__"], shown))
        self.press("4")
        self.assertEqual(self.texts("#lines th.name"), [shown])

    def test_an_empty_profile_opens(self):
        self.show("main 0\n")
        self.press("1", "ArrowDown", "i", "4", "6", "7", "3")
        self.assertEqual(self.texts("#summary, .empty"), ["0 samples", "There is no cost here."])

    def test_a_comparison_is_red_and_blue(self):
        self.show_difference({("main", "grew"): 10, ("main", "shrank"): 30, ("main", "gone"): 5},
                             {("main", "grew"): 50, ("main", "shrank"): 10})
        (red, _, blue, _), (less_red, _, more_blue, _) = self.colour(0.3, 2), self.colour(0.7, 2)
        self.assertTrue(red > blue and more_blue > less_red)
        self.assertEqual(self.frame(0.3, 2), ["grew", "+400.0%"])
        self.assertEqual(self.texts("#table tr[aria-selected] td")[:6], ["grew", "10", "50", "+40", "+400.0%", "+40"])

    def test_a_comparison_flags_uneven_cuts(self):
        self.show_difference({("main", "f"): 99, ("[cut: no rule]", "f"): 1},
                             {("main", "f"): 50, ("[cut: no rule]", "f"): 50})
        self.assertEqual(self.texts("#quality.warn"), ["99.0% → 50.0% whole stacks"])
        self.frame(0.1, 1)
        self.assertRegex("".join(self.texts("#overview li, #tooltip .warning")), "50.0% of the new are cut.*under .cut")

    def test_source_text_comes_from_the_companion_that_belongs_to_the_page(self):
        self.show(fragment="tab=source")
        self.assertEqual(self.texts("#lines .hottest .text"), ["line 1;"])
        shutil.copy(self.page, self.folder / "sent.html")
        self.file("other words;\n" * 9, "a.c")
        self.convert(self.folder / "profile", "other.html")
        (self.folder / "other.source.js").rename(self.folder / "sent.source.js")
        self.browser.open(self.folder / "sent.html", "tab=source")
        self.assertEqual(self.texts("#lines .hottest td"), ["60.0%", "60.0%", "1", ""])
        self.assertIn("sent.source.js is not beside it", self.texts(".notice")[0])
        self.browser.open(self.convert(self.folder / "profile", "whole.html", "--embed-source"), "tab=source")
        self.assertEqual(self.texts("#lines .hottest .text"), ["other words;"])

    def test_stripped_code_has_instructions_with_costs_and_jumps_and_each_process_its_own(self):
        program = self.compile("spin", "-nostdlib", "-static", SOURCE / "tests/formats/programs/spin.S")
        run("strip", program)
        truestack("trace", "-o", self.folder / "spin.html", program)
        self.browser.open(self.folder / "spin.html", "tab=source")
        rows = "[e.cells[0].title, e.cells[4].textContent.split(' ')[0]]"
        self.assertEqual(self.browser.each("#instructions tr:has(.text)", rows),
                         [["4,000", "dec"], ["4,000", "jne"], ["4", "ret"]])
        self.assertEqual(len(self.texts(".jump.back")), 1)
        self.choose("#thread", "spin")
        self.assertEqual(self.browser.each("#instructions tr:has(.text)", rows)[0], ["3,000", "dec"])
        self.assertEqual(self.texts("#table tr[aria-selected] td")[3], "3")

    def test_every_figure_of_random_samples_is_the_text_reports(self):
        chance = random.Random(self.seed)
        profile = self.file(perf_script(random_samples(chance)))
        self.browser.open(self.convert(profile, "random.html"))
        groups = [([], ""), (["--process", "cc"], "ncc"), (["--process", "20"], "p20"), (["--thread", "21"], "t21")]
        for options, thread in chance.sample(groups, 3):
            metric, start = chance.choice(["cycles", "page-faults"]), chance.randrange(700)
            time, inline = f"{start / 1000},{(start + chance.randint(600, 1200)) / 1000}", chance.choice(["", "no"])
            options = [*options, "--event", metric, "--time", time, *["--no-inline"] * bool(inline)]
            with self.subTest(options):
                choices = {"thread": thread, "metric": metric, "time": time, "inline": inline}
                comparer = Comparer(self, self.browser, profile, options, choices)
                name = chance.choice(comparer.json["functions"])["name"]
                comparer.check_table()
                comparer.check_arcs(name)
                comparer.check_stacks(name, chance)

    def test_every_mark_of_random_stacks_is_the_text_reports(self):
        chance = random.Random(self.seed)
        profile = self.file({(*["[cut: no rule]"] * (i % 7 == 0), *random_frames(chance, ["_[i]", "_[t]"])):
                             chance.randint(1, 99) for i in range(40)})
        self.browser.open(self.convert(profile, "random.html"))
        comparer = Comparer(self, self.browser, profile, [], {})
        comparer.check_table()
        for name in "main", f"f{chance.randrange(9)}":
            comparer.check_arcs(name)
        comparer.check_stacks(name, chance)

    def test_every_figure_of_random_call_graphs_is_the_text_reports(self):
        chance = random.Random(self.seed)
        for metric, process in ("D1mr", ""), ("CEst", "20"), ("Ir", "10"):
            profile = self.file(random_callgrind(chance))
            self.browser.open(self.convert(profile, "random.html"))
            self.choose("#metric", metric)
            self.choose("#thread", f"app {process}" if process else "All")
            self.assertEqual(self.texts("#command"), [f"app -n {process}" if process else "profile"])
            options = ["--event", metric, *["--process", process] * bool(process)]
            comparer = Comparer(self, self.browser, profile, options, dict(parse_qsl(self.address())))
            comparer.check_table()
            name = chance.choice(comparer.json["arcs"])["caller"]
            comparer.check_arcs(name)
            comparer.check_source(name)

    def test_every_figure_of_a_random_comparison_is_the_text_reports(self):
        chance = random.Random(self.seed)
        sides = [{(*random_frames(chance, []), f"g{chance.randrange(14)}", *["leaf"] * chance.randrange(2)):
                  chance.randint(1, 99) for _ in range(12)} for _ in range(2)]
        lines = truestack("diff", *self.show_difference(*sides)).stdout.split("Function\n")[1].splitlines()
        ours = {name: re.sub("[−]", "-", " ".join(cells)).split() for name, cells in
                self.browser.evaluate(READ_TABLE).items() if any(cells[2:])}
        self.assertEqual(ours, {line.split()[-1]: line.split()[:-1] for line in lines})
        self.assertTrue({"gone", "new"} <= {word for cells in ours.values() for word in cells})


class InChromium(Page, ReportCase):
    engine, seed = Chromium, 1

    def test_every_line_and_instruction_of_a_recording_is_annotates(self):
        program = self.compile("words", "-O2", "-g1", SOURCE / "tests/formats/programs/words.cc", compiler="g++")
        profile = self.folder / "words.pb.gz"
        truestack("record", "-F", 4000, "-o", profile, program, 10)
        self.browser.open(self.convert(profile, "words.html"))
        for inline, name in ("", "words::scramble"), ("", "words::tally"), ("no", "words::tally"):
            Comparer(self, self.browser, profile, ["--no-inline"] * bool(inline), {"inline": inline}).check_source(name)


class InFirefox(Page, ReportCase):
    engine, seed = Firefox, 2


if __name__ == "__main__":
    unittest.main()
