"""Seeded C programs with random frames and calls, in which every path is taken."""

import random

LEVELS = 4
PREAMBLE = """#include "paint.h"
#define FUNCTION __attribute__((noipa)) int
volatile int sink;
volatile long long wide = 7;
"""


def _function(rng: random.Random, name: str, callees: list[str], pointers: list[str]) -> str:
    size = rng.choice([rng.randrange(1, 30), rng.randrange(30, 200), rng.randrange(200, 1500)])
    lines = [f"volatile int local[{size}];", "local[0] = x;", f"local[{size - 1}] = x;"]
    before = ""
    for callee in callees:
        way = rng.choice(["plain", "plain", "loop", "switch", "table"])
        if way == "loop":
            lines.append(f"for (int i = 0; i < 1 + (sink & 1); i++) x += {callee}(i, 1, 2, 3, 4, 5, 6, 7, 8);")
        elif way == "switch":
            cases = " ".join(f"case {i}: sink = x * {rng.randrange(3, 99)} ^ {i}; break;" for i in range(1, 7))
            call = f"x += {callee}(x, 1, 2, 3, 4, 5, 6, 7, 8);"
            lines.append(f"switch (sink = 0, sink) {{ case 0: {call} break; {cases} }}")
        elif way == "table" and callee.startswith("leaf"):
            table = f"table_{name}_{len(lines)}"
            before += f"static __typeof__({callee}) *const {table}[] = {{{callee}, {callees[0]}}};\n"
            lines.append(f"sink = 0; x += {table}[sink & 1](x, 1, 2, 3, 4, 5, 6, 7, 8);")
        else:
            lines.append(f"x += {callee}(x, a, b, c, d, e, f, g, h);")
    for pointer in pointers:
        before += f"__typeof__({pointer}) *volatile pointer_{name} = {pointer};\n"
        lines.append(f"x += pointer_{name}(x, 1, 2, 3, 4, 5, 6, 7, 8);")
    ends_in_call = callees and rng.random() < 0.3
    lines.append(f"return {callees[0]}(x, a, b, c, d, e, f, g, h);" if ends_in_call else "return x + local[0];")
    parameters = ", ".join(f"int {letter}" for letter in "xabcdefgh")
    return f"{before}FUNCTION {name}({parameters})\n{{\n    " + "\n    ".join(lines) + "\n}\n"


def program(seed: int, count: int) -> tuple[str, dict[str, bool]]:
    """Source that prints the stack used by each of `count` roots. With each root, whether its bound can be reached."""
    rng = random.Random(seed)
    text, roots = PREAMBLE, {}
    for index in range(count):
        below: list[str] = []
        through_pointer = index % 4 == 3
        for level in range(LEVELS):
            names = [f"{'inner' if level else 'leaf'}_{index}_{level}_{i}" for i in range(rng.randrange(1, 3))]
            for name in names:
                callees = rng.sample(below, rng.randrange(1, len(below) + 1)) if below else []
                text += _function(rng, name, callees, below[:1] if through_pointer and level == 1 else [])
            below = names
        divides = index % 4 == 2  # In libgcc, whose paths are not all taken.
        body = f"sink = {below[0]}(1, 1, 2, 3, 4, 5, 6, 7, 8);" + (" wide = DIVIDE(wide, sink | 3);" if divides else "")
        text += f"FUNCTION root_{index}(void) {{ {body} return 0; }}\n"
        roots[f"root_{index}"] = not through_pointer
    measures = "".join(f"    MEASURE({root}());\n" for root in roots)
    return f"{text}int main(void)\n{{\n{measures}    return 0;\n}}\n", roots
