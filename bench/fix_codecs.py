"""dav1d, x264 and libjpeg-turbo with `truestack fix` on each assembly object, for x86-64, AArch64 and ARM.

fix_codecs.py [FOLDER [WORD...]]: FOLDER has the sources, or gets them from `apt-get source`, and keeps the builds.
Each WORD narrows the run to a library, a target, or one of: tests, gdb, perf. With the word plain, nothing is fixed.

gdb stops at a seeded random choice among the assembly instructions that a short run reaches. A backtrace is right
if it reaches main, each frame follows a call, and the innermost C frame is at a call that can lead into assembly.
"""

import bisect
import collections
import json
import os
import random
import re
import shutil
import sys
import tempfile
from pathlib import Path

import debugger
import foreign
from fix_codecs_builds import CODECS, FAMILIES, HOURS, Codec, assembly_objects, build
from harness import TARGETS, Target, run, truestack

STOPS = 1000
TESTS = {
    "dav1d": ["tests/checkasm"],
    "x264": ["./checkasm8"],
    "libjpeg-turbo": ["ctest", "--output-on-failure", "-R", "jpeg-static-(rgb-islow|422|420|gray-islow)"],
}


def workload(codec: Codec, sources: Path, frames: int) -> list[str]:
    """A program of the build, with an input that this makes if it is not there."""
    ending, options = {
        "dav1d": ("ivf", "-c:v libaom-av1 -cpu-used 4 -crf 35"),
        "x264": ("y4m", ""),
        "libjpeg-turbo": ("ppm", "-update 1"),
    }[codec.name]
    clip = sources / f"clip-{frames}.{ending}"
    if not clip.exists():
        picture = "-f lavfi -i testsrc2=s=192x128,noise=alls=12:allf=t"
        colours = [] if ending == "ppm" else ["-pix_fmt", "yuv420p"]
        run("ffmpeg", "-nostdin", *picture.split(), "-frames", frames, *colours, *options.split(), clip)
    return {
        "dav1d": f"tools/dav1d --threads 1 --muxer null -o /dev/null -i {clip}",
        "x264": f"./x264 --threads 1 --preset slow -o /dev/null {clip}",
        "libjpeg-turbo": f"./cjpeg-static -outfile /dev/null {clip}",
    }[codec.name].split()


def link(codec: Codec, folder: Path, fixed: bool) -> None:
    """The objects keep their times, so that they are not assembled again."""
    for path in assembly_objects(codec, folder):
        plain = Path(f"{path}.plain")
        shutil.copy2(plain, path)
        if fixed:
            truestack("fix", path, "-o", path, status=None)
            shutil.copystat(plain, path)
    for library in codec.libraries:
        (folder / library).unlink(missing_ok=True)
    run(*codec.make, cwd=folder, timeout=HOURS)


def report_findings(codec: Codec, folder: Path) -> None:
    for title, suffix in ("before", ".plain"), ("after", ""):
        objects = [f"{path}{suffix}" for path in assembly_objects(codec, folder)]
        findings = json.loads(truestack("check", "--json", *objects, status=None).stdout)
        print(f"    findings {title}: {dict(collections.Counter(finding['kind'] for finding in findings))}")


def assembly_names(codec: Codec, folder: Path, target: Target) -> set[str]:
    listing = run(target.tool("nm"), "--defined-only", *assembly_objects(codec, folder)).stdout
    return set(re.findall(r"(?m)^\w+ [tT] (\S+)", listing))


def reached_assembly(command: list[str], folder: Path, target: Target, names: set[str]) -> list[int]:
    """The addresses of the assembly instructions that QEMU translates, in that order."""
    symbols = re.findall(r"(?m)^(\w+) [tT] (\S+)", run(target.tool("nm"), "-n", folder / command[0]).stdout)
    starts = [int(address, 16) for address, _ in symbols]
    with tempfile.NamedTemporaryFile("r") as log:
        run(f"qemu-{target.qemu}", "-L", target.sysroot, "-d", "in_asm,page", "-D", log.name, *command, cwd=folder)
        text = log.read()
    loaded = int(re.findall(r"(?m)^start_code +(\w+)", text)[0], 16)
    segments = run("readelf", "-lW", folder / command[0]).stdout
    bias = loaded - int(re.findall(r"LOAD +\w+ (\w+) .* R E", segments)[0], 16)
    # A long x86 instruction's bytes go on in a line that has no mnemonic.
    lines = re.findall(r"(?m)^(0x\w+): +(?:[0-9a-f]+ )+ +[a-z.]", text)
    return [
        address
        for address in dict.fromkeys(int(address, 16) for address in lines)
        if starts[0] <= address - bias < starts[-1] and symbols[bisect.bisect(starts, address - bias) - 1][1] in names
    ]


def report_gdb(command: list[str], folder: Path, target: Target, names: set[str]) -> None:
    reached = reached_assembly(command, folder, target, names)
    chosen = [reached[i] for i in sorted(random.Random(1).sample(range(len(reached)), min(STOPS, len(reached))))]
    os.environ.update(CALLS="1", BREAKPOINTS="16")
    stops = debugger.stops(folder / command[0], target, chosen, f"set sysroot {target.sysroot}", arguments=command[1:])
    wrong = collections.Counter(stop["names"][0] for stop in stops if not is_right(stop, names))
    print(f"    gdb: {len(stops) - wrong.total()} of {len(stops)} right, of {len(reached)} instructions reached")
    if wrong:
        print(f"        wrong in {wrong.most_common(12)}")


def as_in_symbols(name: str) -> str:
    """gdb takes NASM's f.label for a clone of f."""
    return re.sub(r"\[(.*)\]", r".\1", name)


def is_right(stop: dict[str, list[str]], names: set[str]) -> bool:
    if stop["names"][-1] != "main" or not all(stop["calls"]):
        return False
    callers = [as_in_symbols(str(name)) for name in stop["names"][1:]]
    call = next(call for name, call in zip(callers, stop["calls"]) if name not in names)
    callee = re.findall(r"<([^>+]*)", call)
    # A C function that only passes the call on is in every backtrace, since the C is not optimised.
    return not callee or as_in_symbols(callee[0]) in names or "_from_" in callee[0] or "veneer" in callee[0]


def report_perf(command: list[str], folder: Path, names: set[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        data = f"{scratch}/perf.data"
        times = 300 if "jpeg" in command[0] else 20 if "dav1d" in command[0] else 1
        loop = ["sh", "-c", f"for i in $(seq {times}); do {' '.join(command)}; done"]
        options = ["-N", "-F", "1000", "--call-graph", "dwarf,65528", "-m", "16M"]
        run("perf", "record", *options, "-o", data, *loop, cwd=folder)
        text = run("perf", "script", "--no-inline", "-F", "ip,sym", "-i", data).stdout
    stacks = [[line.split()[-1] for line in sample.strip().splitlines()] for sample in text.split("\n\n")]
    inside = [stack for stack in stacks if stack and stack[0] in names]
    # The copy may end among the C frames further out.
    wrong = collections.Counter(stack[0] for stack in inside if not set(stack) - names - {"[unknown]"})
    whole = sum("main" in stack for stack in inside)
    print(f"    perf: {len(inside) - wrong.total()} of {len(inside)} samples in assembly reach C, and {whole} main")
    if wrong:
        print(f"        not from {wrong.most_common(6)}")


def measure(codec: Codec, target: Target, sources: Path, parts: set[str]) -> None:
    print(f"{codec.name}, {target.name}", flush=True)
    folder = build(codec, sources, target)
    link(codec, folder, fixed="plain" not in parts)
    report_findings(codec, folder)
    names = assembly_names(codec, folder, target)
    if "tests" in parts:
        tests = TESTS[codec.name]
        result = run(*([] if tests[0] == "ctest" else target.runner), *tests, cwd=folder, status=None, timeout=HOURS)
        print(f"    its own tests: {'pass' if result.returncode == 0 else 'FAIL'}")
    if "gdb" in parts:
        report_gdb(workload(codec, sources, 4), folder, target, names)
    if "perf" in parts and not target.runner:
        report_perf(workload(codec, sources, 20), folder, names)


def main() -> None:
    sources = Path(sys.argv[1] if sys.argv[1:] else Path(tempfile.gettempdir()) / "truestack-codecs").resolve()
    words = set(sys.argv[2:])
    os.environ["JSIMD_FORCENEON"] = "1"  # Otherwise libjpeg-turbo asks the host's /proc/cpuinfo.
    sources.mkdir(exist_ok=True)
    parts = (words & {"tests", "gdb", "perf"} or {"tests", "gdb", "perf"}) | (words & {"plain"})
    for codec in [codec for codec in CODECS if codec.name in words] or CODECS:
        if not any(sources.glob(f"{codec.name}-*")):
            foreign.fetch_source(codec.name, sources)
        for name in [name for name in FAMILIES if name in words] or list(FAMILIES):
            measure(codec, TARGETS[name], sources, parts)


if __name__ == "__main__":
    main()
