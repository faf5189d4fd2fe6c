"""Code whose file does not stay as it was, or that is not mapped from an ELF file of its own."""

import http.server
import os
import subprocess
import threading
import unittest
import zipfile
from pathlib import Path

from frame_oracles import symbols
from harness import SOURCE, Case, run, truestack
from recording import Stacks, user_stacks, weight_under

LOADS = SOURCE / "tests/samples/programs/loads.c"
PAGE, LOCAL_HEADER_SIZE = 4096, 30


class MappedCode(Case):
    program: Path
    library: Path

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.program = cls.compile("loads", "-O1", LOADS)
        cls.library = cls.compile("lib.so", "-O1", "-DLIBRARY", "-shared", "-fPIC", LOADS)

    def record(self, *command: object, environment: dict[str, str] | None = None) -> Stacks:
        truestack("record", "-o", "out.pb.gz", "--", *command, cwd=self.folder, env=os.environ | (environment or {}))
        return user_stacks(self.folder / "out.pb.gz")

    def record_with_perf(self, *command: object) -> Stacks:
        run("perf", "record", "-q", "-N", "--no-bpf-event", "-e", "cpu-clock:u", "-F", 999, "--call-graph", "dwarf",
            "-o", "perf.data", *command, cwd=self.folder)
        return user_stacks(self.folder / "perf.data")

    def assert_mostly(self, stacks: Stacks, *frames: str, share: float = 0.8) -> None:
        self.assertGreater(weight_under(stacks, "_start", "main", *frames), share * sum(stacks.values()), stacks)

    def test_a_program_that_is_copied_over_keeps_its_own_names(self) -> None:
        self.compile("other", "-O0", "-Dinner=different", LOADS)
        stacks = self.record("sh", "-c", "cp loads one; ./one moved; cp other one; ./one moved")
        for name in "inner", "different":
            self.assert_mostly(stacks, "outer", name, share=0.35)

    def test_text_in_anonymous_memory_is_still_its_files(self) -> None:
        self.assert_mostly(self.record(self.program, "moved"), "outer", "inner")
        self.assert_mostly(self.record_with_perf(self.program, "moved"), "outer", "inner")
        with subprocess.Popen([self.program, "moved"], stdout=subprocess.PIPE, env={"FOREVER": "1"}) as process:
            try:
                assert process.stdout
                process.stdout.readline()
                self.assertRegex(truestack("stack", "-p", process.pid).stdout, r"\bmain\b")
            finally:
                process.kill()

    def test_a_library_in_a_zip_file(self) -> None:
        member = zipfile.ZipInfo("lib/lib.so")
        padding = PAGE - LOCAL_HEADER_SIZE - len(member.filename) - 4
        member.extra = b"\x35\xd9" + padding.to_bytes(2, "little") + bytes(padding)
        with zipfile.ZipFile(self.folder / "app.apk", "w") as archive:
            archive.writestr(member, self.library.read_bytes())
        command = self.program, self.folder / "app.apk", PAGE, symbols(self.library)["outer"]
        self.assert_mostly(self.record(*command), "outer", "inner")
        self.assert_mostly(self.record_with_perf(*command), "outer", "inner")

    def test_code_in_a_file_that_is_no_elf_is_unwound_from_its_bytes(self) -> None:
        (self.folder / "code.dll").write_bytes(b"MZ" + self.library.read_bytes()[2:])
        self.assert_mostly(self.record(self.program, "code.dll", 0, symbols(self.library)["outer"]), "[code.dll]")

    def test_debuginfod_is_asked_only_once_the_program_has_ended(self) -> None:
        run("strip", "-o", self.folder / "stripped", self.program)
        ended, body, too_early = self.folder / "ended", self.program.read_bytes(), []

        class Server(http.server.BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                too_early.append(not ended.exists())
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *arguments: object) -> None:
                pass

        with http.server.HTTPServer(("127.0.0.1", 0), Server) as server:
            threading.Thread(target=server.serve_forever, args=(0.05,)).start()
            try:
                stacks = self.record("sh", "-c", "./stripped moved; : >ended", environment={
                    "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*",
                    "DEBUGINFOD_CACHE_PATH": str(self.folder / "cache")})
            finally:
                server.shutdown()
        self.assertEqual(set(too_early), {False})
        self.assert_mostly(stacks, "outer", "inner")


if __name__ == "__main__":
    unittest.main()
