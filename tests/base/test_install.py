"""What `make install` lays down works from its prefix."""

import subprocess
import unittest

from harness import BUILD, SOURCE, TARGETS, Case, folded, run

DEMO = SOURCE / "examples/demo"


class Installed(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.prefix = cls.folder / "a prefix"
        run("cmake", "--install", BUILD, "--prefix", cls.prefix)
        cls.truestack = cls.prefix / "bin/truestack"
        listing = run(cls.truestack, "--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
        cls.commands = [line.split()[0] for line in listing.splitlines()]

    def stacks(self, *command):
        run(self.truestack, command[0], "-o", self.folder / "out.pb.gz", *command[1:])
        return folded(run(self.truestack, "report", "-f", "folded", self.folder / "out.pb.gz").stdout)

    def test_record_and_both_tracing_engines(self):
        native = self.compile("native", "-O2", DEMO / "demo.c", DEMO / "demo-amd64.S")
        foreign = self.compile("foreign", "-O2", DEMO / "demo.c", DEMO / "demo-arm64.S", target=TARGETS["aarch64"])
        for command in (("record", native, 400), ("trace", "--stacks", native, 1), ("trace", "--stacks", foreign, 1)):
            with self.subTest(command):
                ends = {stack[-4:] for stack in self.stacks(*command)}
                self.assertIn(("main", "process_image", "smooth", "sum_row"), ends)

    def test_each_command_has_examples_and_a_man_page(self):
        self.assertIn("record", self.commands)
        for command in self.commands:
            examples = run(self.truestack, command, "--help").stdout.split("Examples:")[1]
            self.assertIn(f"  truestack {command} ", examples)
            page = (self.prefix / f"share/man/man1/truestack-{command}.1").read_text()
            self.assertIn(f".B truestack {command}\n", page)

    def test_bash_completes_commands_and_options(self):
        def complete(*words):
            script = '. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _truestack "$1" "${!#}"; echo "${COMPREPLY[@]}"'
            return run("bash", "-c", script, self.prefix / "share/bash-completion/completions/truestack", *words).stdout

        self.assertEqual(complete("truestack", "re"), "record report\n")
        self.assertEqual(complete("truestack", "record", "--ca"), "--capture\n")

    def test_zsh_reads_its_completion(self):
        (script,) = (self.prefix / "share/zsh").glob("*/_truestack")
        stubs = '_arguments() { print -l -- "$@" }; words=(truestack record -); CURRENT=3; f() { . "$1" }; f "$1"'
        options = run("zsh", "-fc", stubs, "zsh", script).stdout.splitlines()
        self.assertIn("--wall[Sample the time off the CPU too]", options)

    def test_a_full_disk_is_an_error(self):
        with open("/dev/full", "w") as full:
            result = subprocess.run([self.truestack, "--version"], stdout=full, stderr=subprocess.PIPE, text=True)
        self.assertEqual(result.returncode, 2)
        self.assertIn("No space left", result.stderr)


if __name__ == "__main__":
    unittest.main()
