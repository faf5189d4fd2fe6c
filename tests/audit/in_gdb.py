"""Runs inside gdb. Stops once at each address in $STOPS, and prints the backtrace there.

It also prints the registers that gdb recovers for main. Those at main's call instructions, where
they are read straight from the machine, are the truth for everything below that call.
"""

import json
import os

import gdb

REGISTERS = os.environ["REGISTERS"].split()


def observe():
    frame, names = gdb.newest_frame(), []
    pc = frame.pc()
    while frame and len(names) < 20:
        names.append(frame.name())
        if frame.name() == "main":
            return {"pc": pc, "names": names, "registers": [str(frame.read_register(name)) for name in REGISTERS]}
        frame = frame.older()
    return {"pc": pc, "names": names, "registers": None}


gdb.execute(f"target remote {os.environ['SOCKET']}")
for address in os.environ["STOPS"].split():
    # With a software breakpoint one byte back, gdb would take that for the one that was hit.
    gdb.execute(f"thbreak *{address}", to_string=True)
while True:
    known = len(gdb.breakpoints())
    gdb.execute("continue", to_string=True)
    if len(gdb.breakpoints()) == known:
        break
    print("STOP", json.dumps(observe()))
