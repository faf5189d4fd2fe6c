"""Writes perf.data files, by the kernel's and perf's own descriptions of the format."""

import struct
import subprocess
from dataclasses import dataclass, field

IP, TID, TIME, CALLCHAIN, ID, CPU, REGS_USER, STACK_USER, IDENTIFIER = (1 << n for n in (0, 1, 2, 5, 6, 7, 12, 13, 16))
READ, PERIOD, RAW = 1 << 4, 1 << 8, 1 << 10
KERNEL, USER, EXEC, EXACT = 1, 2, 1 << 13, 1 << 14
CONTEXT_KERNEL, CONTEXT_USER, CONTEXT_DEFERRED = 2**64 - 128, 2**64 - 512, 2**64 - 640
GROUP_WITH_IDS = 1 << 3 | 1 << 2
SOFTWARE_EVENTS = {"cpu-clock": 0, "faults": 2, "dummy": 9, "offcpu-time": 10}
ATTRIBUTES_SIZE = 96


def padded(text: str) -> bytes:
    raw = text.encode() + b"\0"
    return raw + bytes(-len(raw) % 8)


@dataclass
class PerfFile:
    machine: str = "x86_64"
    order: str = "<"
    long_size: int = 8
    fields: int = IP | TID | TIME | CALLCHAIN
    register_mask: int = 0
    events: tuple[str, ...] = ("cpu-clock",)
    build_ids: dict[str, bytes] = field(default_factory=dict)
    is_split: bool = False
    flags: tuple[int, ...] = (10, 18)  # freq, sample_id_all
    data: bytes = b""

    def pack(self, form: str, *values: int) -> bytes:
        return struct.pack(self.order + form, *values)

    def frame(self, kind: int, body: bytes, misc: int = 0) -> bytes:
        return self.pack("IHH", kind, misc, 8 + len(body)) + body

    def identity(self, pid: int, time: int, event: int) -> bytes:
        ids = self.pack("Q", 100 + event) if self.fields & ID else b""
        return self.pack("iiQ", pid, pid, time) + ids + (bytes(8) if self.fields & CPU else b"")

    def note(self, kind: int, body: bytes, pid: int, time: int, misc: int = USER) -> None:
        last = self.pack("Q", 100) if self.fields & IDENTIFIER else b""
        self.data += self.frame(kind, body + self.identity(pid, time, 0) + last, misc)

    def map(self, path: object, start: int, time: int, pid: int = 1, offset: int = 0, misc: int = USER) -> None:
        self.note(1, self.pack("iiQQQ", pid, pid, start, 0x10000, offset) + padded(str(path)), pid, time, misc)

    def name(self, name: str, time: int, pid: int = 1, misc: int = 0) -> None:
        self.note(3, self.pack("ii", pid, pid) + padded(name), pid, time, misc)

    def fork(self, parent: int, child: int, time: int) -> None:
        self.note(7, self.pack("iiiiQ", child, parent, child, parent, time), parent, time)

    def exit(self, pid: int, time: int) -> None:
        self.note(4, self.pack("iiiiQ", pid, 1, pid, 1, time), pid, time)

    def user_chain(self, cookie: int, chain: list[int], time: int, pid: int = 1) -> None:
        self.note(22, self.pack(f"{len(chain) + 2}Q", cookie, len(chain), *chain), pid, time)

    def lose(self, count: int, time: int) -> None:
        self.note(2, self.pack("QQ", 100, count), 1, time)

    def end_round(self) -> None:
        self.data += self.frame(68, b"")

    def sample(
        self, chain: list[int], time: int, pid: int = 1, event: int = 0, registers: tuple[int, ...] = (),
        stack: bytes = b"", period: int = 1, counts: tuple[int, ...] = (), raw: bytes = b"", misc: int = 0
    ) -> None:
        pc = next(word for word in chain if word < CONTEXT_DEFERRED)
        body = self.pack("Q", 100 + event) if self.fields & IDENTIFIER else b""
        body += self.pack("Q", pc) + self.identity(pid, time, event)
        if self.fields & PERIOD:
            body += self.pack("Q", period)
        if self.fields & READ:
            body += self.pack("Q", len(counts)) + b"".join(self.pack("QQ", n, 100 + i) for i, n in enumerate(counts))
        if self.fields & CALLCHAIN:
            body += self.pack(f"{len(chain) + 1}Q", len(chain), *chain)
        if self.fields & RAW:
            body += self.pack("I", len(raw) + 4) + raw + bytes(4)
        if self.fields & STACK_USER:
            body += self.pack(f"{len(registers) + 2}Q", self.long_size // 4, *registers, 256)
            body += stack.ljust(256, b"\xee") + self.pack("Q", len(stack))
        self.data += self.frame(9, body, misc | (KERNEL if chain[0] == CONTEXT_KERNEL else USER))

    def compress(self, piece: int = 60000) -> None:
        """As perf record -z does: one stream, cut anywhere."""
        stream = subprocess.run(["zstd", "-c"], input=self.data, capture_output=True, check=True).stdout
        self.data = b"".join(self.frame(81, stream[at:at + piece]) for at in range(0, len(stream), piece))

    def attributes(self, name: str) -> bytes:
        flags = sum(1 << (bit if self.order == "<" else 63 - bit) for bit in self.flags)
        kind, config = (1, SOFTWARE_EVENTS[name]) if name in SOFTWARE_EVENTS else (0, 0)
        start = self.pack("IIQQQQQ", kind, ATTRIBUTES_SIZE, config, 1000, self.fields, GROUP_WITH_IDS, flags)
        return start + bytes(32) + self.pack("QII", self.register_mask, 256, 0)

    def text(self, text: str) -> bytes:
        return self.pack("I", len(padded(text))) + padded(text)

    def features(self) -> dict[int, bytes]:
        ids = (self.frame(0, self.pack("i", -1) + value.ljust(24, b"\0") + padded(path))
               for path, value in self.build_ids.items())
        names = (self.attributes(name) + self.pack("I", 0) + self.text(name) for name in self.events)
        described = self.pack("II", len(self.events), ATTRIBUTES_SIZE) + b"".join(names)
        features = {2: b"".join(ids), 3: self.text("some board"), 6: self.text(self.machine), 12: described}
        return features | ({24: self.pack("Q", 1)} if self.is_split else {})

    def magic(self) -> bytes:
        return self.pack("Q", int.from_bytes(b"PERFILE2", "little"))

    def as_pipe(self) -> bytes:
        events = (self.frame(64, self.attributes(name) + self.pack("Q", 100 + i)) for i, name in enumerate(self.events))
        features = (self.frame(80, self.pack("Q", number) + body) for number, body in self.features().items())
        return self.magic() + self.pack("Q", 16) + b"".join([*events, *features]) + self.data

    def as_file(self) -> bytes:
        count, features = len(self.events), self.features()
        ids = self.pack(f"{count}Q", *range(100, 100 + count))
        events = b"".join(self.attributes(name) + self.pack("QQ", 104 + 8 * i, 8) for i, name in enumerate(self.events))
        start = 104 + len(ids) + len(events)
        header = self.magic() + self.pack("8Q", 104, len(events) // count, start - len(events), len(events), start,
                                          len(self.data), 0, 0)
        header += self.pack("Q" if self.long_size == 8 else "I", sum(1 << number for number in features))
        table, at = b"", start + len(self.data) + 16 * len(features)
        for body in features.values():
            table += self.pack("QQ", at, len(body))
            at += len(body)
        return header.ljust(104, b"\0") + ids + events + self.data + table + b"".join(features.values())
