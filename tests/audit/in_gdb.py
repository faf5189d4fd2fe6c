"""Runs inside gdb. Stops once at each address in $STOPS, and prints the backtrace there.

It also prints the registers that gdb recovers for main. Those at main's call instructions, where
they are read straight from the machine, are the truth for everything below that call. With $CALLS, it
prints the call that each outer frame is at, or "" if there is none.
"""

import contextlib
import functools
import json
import os
import re

import gdb

REGISTERS = os.environ["REGISTERS"].split()


@functools.cache
def call_before(pc):
    for length in 5, 4, 2, 3, 6, 7:
        [found] = gdb.newest_frame().architecture().disassemble(pc - length)
        if found["length"] == length and re.match(r"call|blx?\s|blr\s|blx?[a-z]{2}\s", found["asm"]):
            return found["asm"]
    return ""


def observe():
    frame = gdb.newest_frame()
    stop = {"pc": frame.pc(), "names": [], "calls": [], "registers": None}
    with contextlib.suppress(gdb.error, OverflowError):
        while frame and len(stop["names"]) < 40:
            if stop["names"] and os.environ.get("CALLS"):
                stop["calls"].append(call_before(frame.pc()))
            stop["names"].append(frame.name())
            if frame.name() == "main":
                stop["registers"] = [str(frame.read_register(name)) for name in REGISTERS]
                break
            frame = frame.older()
    return stop


gdb.execute(f"target remote {os.environ['SOCKET']}")
waiting = os.environ["STOPS"].split()[::-1]
# QEMU slows down with each breakpoint. Addresses that come in the order of the run can be set a few at a time.
most = int(os.environ.get("BREAKPOINTS", len(waiting)))
while True:
    while waiting and len(gdb.breakpoints()) < most:
        # With a software breakpoint one byte back, gdb would take that for the one that was hit.
        gdb.execute(f"thbreak *{waiting.pop()}", to_string=True)
    numbers = [each.number for each in gdb.breakpoints()]
    if not numbers:
        break
    gdb.execute("continue", to_string=True)
    if len(gdb.breakpoints()) == len(numbers):
        break
    hit = min(set(numbers) - {each.number for each in gdb.breakpoints()})
    for each in gdb.breakpoints() if "BREAKPOINTS" in os.environ else ():
        if each.number < hit:
            each.delete()
    print("STOP", json.dumps(observe()))
