"""The page, in Chromium, through its mouse and keys."""

import unittest

from browser import CHROMIUM, Browser
from harness import truestack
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


class Page(ReportCase):
    browser = None

    def setUp(self):
        if not CHROMIUM:
            self.skip("there is no chromium")
        if not self.browser:
            type(self).browser = Browser()
            self.addClassCleanup(self.browser.close)
        self.texts, self.click, self.press = self.browser.texts, self.browser.click, self.browser.press

    def tearDown(self):
        problems, self.browser.problems = self.browser.problems, []
        self.assertEqual(problems, [])
        self.assertEqual([url for url in self.browser.requests if not url.startswith(("file:", "data:"))], [])

    def show(self, profile=None, fragment=""):
        source = self.file("".join(f"line {number};\n" for number in range(1, 30)), "a.c")
        self.page = self.convert(self.file(profile or pprof(SAMPLES, source=bytes(source))), "page.html")
        self.browser.open(self.page, fragment)

    def frame(self, across, depth):
        """What the tooltip says of a frame: its name and its figures."""
        self.browser.point("#flame", across, (depth + 0.5) * LEVEL)
        self.browser.settle()
        return [text.split(" · ")[0] for text in self.texts("#tooltip h3, #tooltip dd, #tooltip p:last-child")]

    def colour(self, across, depth):
        where = f"canvas.width * {across}, {depth * LEVEL + 3}, 1, 1"
        return tuple(self.browser.evaluate(f"[...canvas.getContext('2d').getImageData({where}).data]"))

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
        self.press("(")
        self.assertEqual(self.texts("#matched"), ["no match"])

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
        self.browser.open(self.page, self.browser.evaluate("location.hash.slice(1)"))
        self.assertEqual((self.selected(), self.frame(0.1, 4)[0]), (["parse"], "nest"))
        self.assertEqual(self.texts("#source .hottest td"), ["", "60.0%", "2", "line 2;"])
        self.click("#table tr[aria-selected]")
        self.browser.evaluate("new Promise(done => { addEventListener('hashchange', done); history.back(); })")
        self.assertEqual(self.selected(), ["parse"])

    def test_a_thread_or_a_process_can_be_chosen(self):
        self.show()
        choices = ("io 11", "250", "pack"), ("All of process 10", "950", "lex"), ("helper", "50", "child")
        for words, total, hottest in choices:
            self.browser.evaluate(
                f"thread.value = [...thread.options].find(o => o.text.startsWith('{words}')).value; thread.onchange()"
            )
            self.assertEqual((self.texts("#summary")[0].split()[0], self.names()[0]), (total, hottest))
        self.assertEqual(self.frame(0.1, 1), ["child", "100%", "100%"])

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

    def test_hostile_names_stay_text(self):
        name = b'</script><!--<img src=x onerror="alert(1)">\n\x1b\xff'
        self.show(pprof([([name], 2, 1, name), ([b"__proto__"], 1, 2, b"t")], source=name), "tab=constructor")
        shown = '</script><!--<img src=x onerror="alert(1)">\\x0a\\x1b\ufffd'
        self.assertEqual((self.names(), self.frame(0.1, 1)[0]), ([shown, "__proto__"], shown))
        self.press("4")
        self.assertEqual(self.texts("#source th.name"), [shown])

    def test_an_empty_profile_opens(self):
        self.show("main 0\n")
        self.press("1", "ArrowDown", "i", "4", "3")
        self.assertEqual(self.texts("#summary, .empty"), ["0 samples", "The profile is empty."])

    def test_a_comparison_is_red_and_blue(self):
        old = self.file({("main", "grew"): 10, ("main", "shrank"): 30, ("main", "gone"): 5}, "old")
        new = self.file({("main", "grew"): 50, ("main", "shrank"): 10}, "new")
        truestack("diff", old, new, "-o", self.folder / "diff.html")
        self.browser.open(self.folder / "diff.html")
        (red, _, blue, _), (less_red, _, more_blue, _) = self.colour(0.3, 2), self.colour(0.7, 2)
        self.assertTrue(red > blue and more_blue > less_red)
        self.assertEqual(self.frame(0.3, 2), ["grew", "+400.0%"])
        self.assertEqual(self.texts("#table tr[aria-selected] td")[:6], ["grew", "10", "50", "+40", "+400.0%", "+40"])


if __name__ == "__main__":
    unittest.main()
