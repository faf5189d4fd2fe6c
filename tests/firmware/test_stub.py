"""`--remote` with stubs of our own making: one like OpenOCD's, and some that misbehave."""

import re
import socket
import struct
import threading
import time
import unittest

from boards import frame_names
from harness import Case, run, truestack

PROGRAM = """
    .syntax unified; .thumb
    .word 0x20001000, reset, fault, fault
    .type reset, %function; .type task, %function; .type fault, %function
reset: bl task; b .
task: push {r4, lr}; crash: udf #0; pop {r4, pc}
fault: b .
"""
RESET_RETURN, CRASH, FAULT, PSP = 0x8014, 0x8018, 0x801C, 0x20000800
NAMES = [*(f"r{i}" for i in range(13)), "sp", "lr", "pc", "xPSR", "msp", "psp"]
VALUES = [0] * 13 + [0x20001000, 0xFFFFFFFD, FAULT, 0x01000003, 0x20001000, PSP]
DESCRIPTION = "<target><feature>%s</feature></target>" % "".join(f'<reg name="{n}" bitsize="32"/>' for n in NAMES)
MEMORY = {PSP + 24: CRASH, PSP + 28: 1 << 24, PSP + 36: RESET_RETURN + 1, 0xE000ED28: 1 << 16}


def packet(body):
    return f"${body}#{sum(body.encode('latin-1')) % 256:02x}".encode("latin-1")


def in_hex(words):
    return struct.pack(f"<{len(words)}I", *words).hex()


def answer(request, stop="T02"):
    if request.startswith("qSupported"):
        return "PacketSize=64;qXfer:features:read+"
    if match := re.fullmatch(r"qXfer:features:read:target.xml:(\w+),\w+", request):
        rest = DESCRIPTION[int(match[1], 16) :]
        return ("m" if len(rest) > 90 else "l") + rest[:90]
    if match := re.fullmatch(r"m(\w+),(\w+)", request):
        start, size = (int(number, 16) for number in match.groups())
        return in_hex([MEMORY.get(start + i, 0) for i in range(0, size, 4)]) if start >= 0x20000000 else "E01"
    if request[0] == "p":
        return in_hex([VALUES[int(request[1:], 16)]])
    return {"?": stop, "\3": "T02", "g": in_hex(VALUES[:17]), "c": None}.get(request, "")


def well_behaved(request, stop="T02"):
    """With console output, and runs of zeroes packed."""
    reply = answer(request, stop)
    return b"+" if reply is None else b"+" + packet("O6869") + packet(reply.replace("0" * 6, '0*"'))


def but(start, reply):
    return lambda request: reply if request.startswith(start) else well_behaved(request)


class Stubs(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.firmware = cls.folder / "firmware.elf"
        flags = "-mcpu=cortex-m3 -nostdlib -Wl,-Ttext=0x8000,-e,0x8011 -x assembler -"
        run("arm-none-eabi-gcc", *flags.split(), "-o", cls.firmware, input=PROGRAM)

    def talk(self, behaviour, *command, status=2):
        """`behaviour` gives the bytes for a request, or several lots of them, or None to hang up."""
        self.requests = []

        def serve(listener):
            with listener.accept()[0] as connection:
                pending = b""
                try:
                    while data := connection.recv(4096):
                        pending += data
                        while match := re.search(rb"\$([^#]*)#..|(\x03|-)", pending):
                            pending = pending[match.end() :]
                            self.requests.append((match[1] or match[2]).decode())
                            if (reply := behaviour(self.requests[-1])) is None:
                                return
                            for part in [reply] if isinstance(reply, bytes) else reply:
                                connection.sendall(part)
                except OSError:
                    pass

        with socket.create_server(("127.0.0.1", 0)) as listener:
            server = threading.Thread(target=serve, args=(listener,))
            server.start()
            address = f"127.0.0.1:{listener.getsockname()[1]}"
            result = truestack(*(command or ["stack"]), "--remote", address, "--exe", self.firmware, status=status)
            server.join()
        return result

    def test_a_stub_that_gives_psp_is_only_read_and_its_target_resumed(self):
        output = self.talk(well_behaved, status=0).stdout
        self.assertIn("HardFault: undefined instruction", output)
        self.assertEqual(frame_names(output), ["fault", "[HardFault]", "task", "reset"])
        self.assertEqual([request for request in self.requests if request[0] in "cMPsGX"], ["c"])
        self.assertLessEqual(max(int(r.split(",")[1], 16) for r in self.requests if r[0] == "m"), 0x64 // 2)

    def test_a_target_at_a_breakpoint_stays_halted(self):
        self.talk(lambda request: well_behaved(request, stop="T05"), status=0)
        self.assertNotIn("c", self.requests)

    def test_a_wild_stack_pointer_never_reads_a_peripheral(self):
        output = self.talk(but("p12", b"+" + packet(in_hex([0x40001000]))), status=0).stdout
        self.assertEqual(frame_names(output)[-1], "[cut: stack not readable]")
        self.assertFalse([request for request in self.requests if request.startswith("m4")])

    def test_nonsense_and_a_dropped_line_are_named_and_print_no_stack(self):
        cases = [
            (but("qSupported", None), "closed the connection"),
            (but("m2000", None), "closed the connection"),
            (but("g", b"+" + packet("hello")), 'answered "g" with "hello"'),
            (but("g", b"+" + packet("E14")), "cannot read the registers"),
            (but("m2000", b"+" + packet("\x1b[2J!")), "makes no sense"),
            (but("?", b"+" + packet("W00")), 'answered "?"'),
            (but("qXfer", b"+" + packet("l<target><reg")), "description is damaged"),
            (but("qXfer", b"+" + packet('l<xi:include href="target.xml"/>')), "over 32 files"),
            (but("qXfer", b"+" + packet('l<reg name="rip" bitsize="64"/>')), "is for cortex-m, and the"),
            (but("g", b"+$" + b"0*~" * 1000), "over 65536 bytes"),
            (lambda request: b"+$OK#00", "checksums"),
            (lambda request: b"-", "rejects every request"),
        ]
        for behaviour, message in cases:
            with self.subTest(message):
                result = self.talk(behaviour)
                self.assertIn(message, result.stderr)
                self.assertNotIn("\x1b", result.stderr)
                self.assertEqual(result.stdout, "")

    def test_a_failure_still_resumes_the_target(self):
        self.talk(but("m2000", b"+" + packet("zz")))
        self.assertEqual(self.requests[-1], "c")

    def test_a_silent_stub_and_one_that_never_finishes_time_out(self):
        def chatter(request):
            while True:
                time.sleep(0.01)
                yield packet("O2e")

        for behaviour in lambda request: b"", chatter:
            self.assertIn('no answer to "qSupported', self.talk(behaviour, "stack", "--timeout", 0.2).stderr)

    def test_record_keeps_the_samples_that_it_had_when_the_line_drops(self):
        def drops(request):
            return None if self.requests.count("\3") > 5 else well_behaved(request)

        output = self.folder / "out.folded"
        self.assertIn("closed the connection", self.talk(drops, "record", "-o", output, status=125).stderr)
        self.assertRegex(output.read_text(), r"\Areset;task;\[exception\];fault [\d.]+\n\Z")

    def test_an_address_with_no_stub(self):
        for address, message in (self.folder / "none", "cannot connect"), ("3333", "HOST:PORT"):
            self.assertIn(message, truestack("stack", "--remote", address, "--exe", self.firmware, status=2).stderr)


if __name__ == "__main__":
    unittest.main()
