"""Profiles to feed to `report`, and a second reading of the pprof files that it writes."""

import gzip
import json
import random

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from harness import Case, folded, run, truestack

Stacks = dict[tuple[str, ...], int]
FORMATS = "text tree graph annotate json folded html svg dot pprof callgrind".split()


def folded_text(stacks: Stacks) -> str:
    return "".join(f"{';'.join(stack)} {weight}\n" for stack, weight in stacks.items())


def varint(number: int) -> bytes:
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields: tuple[int, int | bytes]) -> bytes:
    """A protocol buffer, from pairs of a field's number and its value."""
    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields
    )


def fields_of(data: bytes) -> dict[int, list[Any]]:
    at = 0

    def take() -> int:
        nonlocal at
        start = at
        while data[at] > 127:
            at += 1
        at += 1
        return sum((byte & 127) << 7 * i for i, byte in enumerate(data[start:at]))

    fields: dict[int, list[Any]] = defaultdict(list)
    while at < len(data):
        tag, value = take(), take()
        fields[tag >> 3].append(data[at : at + value] if tag & 7 else value)
        at += value if tag & 7 else 0
    return fields


def pprof(samples: list[tuple[list[bytes], int, int, bytes]], source: bytes = b"", period: int = 0) -> bytes:
    """A pprof file as another tool might write it. A sample is its frames, weight, thread id and thread name."""
    strings: dict[bytes, int] = {b"": 0}
    ids: dict[bytes, int] = {}

    def index(text: bytes) -> int:
        return strings.setdefault(text, len(strings))

    parts = [message((1, message((1, index(b"samples")), (2, index(b"count")))))]
    parts.append(message((11, message((1, index(b"cpu")), (2, index(b"nanoseconds")))), (12, period)))
    for frames, weight, tid, name in samples:
        stack = [(1, ids.setdefault(frame, len(ids) + 1)) for frame in reversed(frames)]
        numbers = [message((1, index(key)), (3, value)) for key, value in ((b"tid", tid), (b"pid", tid // 10 * 10))]
        labels = [(3, label) for label in (*numbers, message((1, index(b"thread")), (2, index(name))))]
        parts.append(message((2, message(*stack, (2, weight), *labels))))
    for frame, number in ids.items():
        parts.append(message((4, message((1, number), (4, message((1, number), (2, number)))))))
        parts.append(message((5, message((1, number), (2, index(frame)), (4, index(source))))))
    return gzip.compress(b"".join(parts) + message(*((6, text) for text in strings)))


def pprof_with_columns(types: list[tuple[str, str]], stacks: dict[tuple[str, ...], list[int]]) -> bytes:
    """Another tool's pprof file, with a value in each stack for each type and unit."""
    names = sorted({name for stack in stacks for name in stack})
    strings = ["", *names, *(word for pair in types for word in pair)]
    parts = [(1, message((1, strings.index(name)), (2, strings.index(unit)))) for name, unit in types]
    for stack, values in stacks.items():
        parts.append((2, message(*((1, strings.index(name)) for name in stack[::-1]), *((2, v) for v in values))))
    for number in range(1, len(names) + 1):
        parts += [(4, message((1, number), (4, message((1, number))))), (5, message((1, number), (2, number)))]
    return message(*parts, *((6, text.encode()) for text in strings))


class Sample(NamedTuple):
    """A frame may end in its module, as "main (/bin/app)". Threads 10 to 19 are in process 10."""

    stack: tuple[str, ...]
    event: str
    period: int
    time: int = 0  # In nanoseconds.
    tid: int = 10


def perf_script(samples: list[Sample]) -> str:
    """What `perf script --ns -F +pid` would print."""
    return "".join(
        f"job {s.tid} {s.tid // 10 * 10}/{s.tid} {100 + s.time // 10**9}.{s.time % 10**9:09}: {s.period} {s.event}:\n"
        + "".join(f"\t{0x1000:16x} {frame}\n" for frame in reversed(s.stack))
        + "\n"
        for s in samples
    )


def sums(samples: list[Sample], unit: int = 1) -> Stacks:
    stacks: Stacks = defaultdict(int)
    for sample in samples:
        stacks[sample.stack] += sample.period // unit
    return dict(stacks)


def inlined_frames(path: Path, module: str) -> dict[int, list[tuple[str, str, int]]]:
    """By address, the functions, files and lines that a pprof file of ours has there, innermost first."""
    profile = fields_of(gzip.decompress(path.read_bytes()))
    strings = [text.decode() for text in profile[6]]
    functions = {function[1][0]: function for function in map(fields_of, profile[5])}
    wanted = [m[1] for m in map(fields_of, profile[3]) if Path(strings[m[5][0]]).name == module]

    def frame(line: dict[int, list[Any]]) -> tuple[str, str, int]:
        function = functions[line[1][0]]
        return strings[function[2][0]], strings[sum(line[1000] or function[4])], sum(line[2])

    return {
        location[3][0]: [frame(fields_of(line)) for line in location[4]]
        for location in map(fields_of, profile[4])
        if location[2] in wanted and not location[1000]
    }


def random_stacks(chance: random.Random, count: int = 60, functions: int = 9) -> Stacks:
    """Few functions, so that there is every kind of recursion."""
    return {
        ("main", *(f"f{chance.randrange(functions)}" for _ in range(chance.randrange(8)))): chance.randint(1, 999)
        for _ in range(count)
    }


def callgrind_of(stacks: Stacks) -> str:
    """What Valgrind would write if each context were one call: NAME'2 is a function's inner activation."""
    totals: dict[tuple[str, ...], int] = defaultdict(int)
    for stack, weight in stacks.items():
        for depth in range(len(stack)):
            totals[stack[: depth + 1]] += weight

    def name(context: tuple[str, ...]) -> str:
        return context[-1] + ("'2" if context[-1] in context[:-1] else "")

    text = "events: Ir\nfl=a.c\n"
    for context, total in totals.items():
        text += f"fn={name(context)}\n1 {stacks.get(context, 0)}\n"
        if len(context) > 1:
            text += f"fn={name(context[:-1])}\ncfn={name(context)}\ncalls=1 1\n2 {total}\n"
    return text


def annotated_total(path: Path) -> int:
    """The total of the first event, as callgrind_annotate gives it."""
    result = run("callgrind_annotate", "--auto=no", path)
    assert "malformed" not in result.stderr, result.stderr
    line = next(line for line in result.stdout.splitlines() if "PROGRAM TOTALS" in line)
    return int(line.split()[0].replace(",", "").replace(".", "0"))


class ReportCase(Case):
    def file(self, content: str | bytes | Stacks, name: str = "profile") -> Path:
        path = self.folder / name
        content = folded_text(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def convert(self, source: Path, name: str, *options: object) -> Path:
        truestack("report", source, "-o", self.folder / name, *options)
        return self.folder / name

    def stacks(self, *arguments: object) -> Stacks:
        return folded(truestack("report", "-f", "folded", *arguments).stdout)

    def json(self, *arguments: object) -> Any:
        return json.loads(truestack("report", "-f", "json", *arguments).stdout)

    def costs(self, *arguments: object) -> dict[str, tuple[int, int]]:
        """Each function's self and inclusive cost."""
        return {f["name"]: (f["self"], f["inclusive"]) for f in self.json(*arguments)["functions"]}

    def assert_refused(self, words: str, *arguments: object, **options: Any) -> None:
        result = truestack(*arguments, status=2, **options)
        self.assertIn(words, result.stderr)
        self.assertEqual(result.stdout, "")
