"""How long truestack stack takes, beside gdb, for a live process and for its core."""

import subprocess
import tempfile
from pathlib import Path

from harness import SOURCE, TRUESTACK, run
from timing import measure

GDB = ("gdb", "-nx", "-batch", "-ex", "thread apply all bt")
PYTHON = """
import sys, threading
for _ in range(int(sys.argv[1])):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
"""


def waiting_threads(count: int) -> list[str]:
    """A command that starts so many threads, says so, and ends when its input does."""
    return ["/usr/bin/python3", "-c", PYTHON, str(count)]


def seconds(*command: object, times: int = 9) -> float:
    return measure(*command, runs=times).wall


def compare(name: str, command: list[object], core: Path, with_gdb: bool = True) -> None:
    with subprocess.Popen([str(word) for word in command], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        ours = [seconds(TRUESTACK, "stack", "-p", process.pid)]
        if not with_gdb:
            print(f"{name:30} live {ours[0] * 1000:5.0f} ms")
            return
        run("gdb", "-nx", "-batch", "--readnever", "-p", process.pid, "-ex", f"gcore {core}")
        theirs = [seconds(*GDB, "-p", process.pid, times=3), seconds(*GDB, command[0], core, times=3)]
        ours.append(seconds(TRUESTACK, "stack", core))
    for way, our, their in zip(("live", "core"), ours, theirs):
        print(f"{name:30} {way} {our * 1000:5.0f} ms   gdb {their * 1000:5.0f} ms   {their / our:5.1f}x")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        waiter, core = Path(name, "waiter"), Path(name, "core")
        run("gcc", "-O2", "-g", "-o", waiter, SOURCE / "tests/stack/programs/waiter.c")
        compare("C, 2 threads", [waiter, "hold", 10], core)
        compare("Python, 33 threads", [*waiting_threads(32)], core)
        compare("C, 100,000 frames", [waiter, "wait", 50000], core, with_gdb=False)


if __name__ == "__main__":
    main()
