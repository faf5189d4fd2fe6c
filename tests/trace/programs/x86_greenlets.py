"""Three greenlets, each under a C function of its own, take 20 turns of 1, 10 and 100 units of work.

A second argument puts each under that many more calls through C."""

import ctypes
import sys

import greenlet

helper, main = ctypes.PyDLL(sys.argv[1]), greenlet.getcurrent()


def start(way, units):
    def body():
        for _ in range(20):
            main.switch()
            helper.spend(units * 100_000)
        return 0

    def nest(depth):
        return way(ctypes.PYFUNCTYPE(ctypes.c_int)(lambda: nest(depth - 1) if depth else body()))

    started = greenlet.greenlet(lambda: nest(int(sys.argv[2]) if sys.argv[2:] else 0))
    started.switch()
    return started


others = [start(helper.first_way, 1), start(helper.second_way, 10), start(helper.third_way, 100)]
for _ in range(20):
    for other in others:
        other.switch()
