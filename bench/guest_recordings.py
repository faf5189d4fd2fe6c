"""How many stacks are whole in perf.data files that real ARM and PowerPC kernels wrote.

Usage: guest_recordings.py [armhf|arm64|ppc64el ...]

The first run records OpenSSL, libjpeg-turbo and GMP in each guest of bench/boot-guest, which takes
a few minutes. The recordings are then kept in the cache folder.
"""

import os
import random
import sys
from pathlib import Path

from harness import SOURCE, folded, run, truestack

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "truestack-guest-recordings"
PACKAGES = "openssl libjpeg-turbo-progs coreutils"
PROGRAMS = {
    "openssl": "for a in sha256 sha512 sha3-256; do openssl dgst -$a in.ppm; done; "
    "for a in aes-128-ctr chacha20; do openssl enc -$a -pbkdf2 -k key -in in.ppm -out /tmp/out; done; "
    "openssl genrsa 2048",
    "libjpeg-turbo": "cjpeg -optimize in.ppm >/tmp/a.jpg; cjpeg -progressive in.ppm >/tmp/b.jpg; djpeg /tmp/a.jpg",
    # factor uses GMP for numbers of more than 128 bits.
    "gmp": f"/usr/bin/factor {2**521 - 1} {(2**127 - 1) * 1000000007 * 10000000019} {3**4000}",
}
RECORD = "perf record -q -e cpu-clock:u --buildid-all -F 599 --call-graph dwarf,65528 -m 2048"
COLLECT = """
for file in $(for data in *.data; do perf buildid-list -i $data; done | cut -d' ' -f2 | grep ^/); do
    mkdir -p sysroot$(dirname $file) && cp $file sysroot$file
done
cp /root/.debug/?vdso?/*/vdso sysroot/vdso.so
"""


def record(architecture: str) -> Path:
    folder = CACHE / architecture
    if not (folder / "sysroot").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "in.ppm").write_bytes(b"P6 1024 768 255\n" + random.Random(1).randbytes(1024 * 768 * 3))
        script = [f"{RECORD} -o {name}.data -- timeout 4 sh -c '{line}' >/dev/null" for name, line in PROGRAMS.items()]
        command = "\n".join(script) + COLLECT
        environment = os.environ | {"GUEST_PACKAGES": PACKAGES, "GUEST_TIMEOUT": "1800"}
        run(SOURCE / "bench/boot-guest", architecture, folder, command, env=environment, timeout=None)
        (folder / "in.ppm").unlink()
    return folder


def main() -> None:
    for architecture in sys.argv[1:] or ["armhf", "arm64", "ppc64el"]:
        folder = record(architecture)
        for name in PROGRAMS:
            report = truestack("report", folder / f"{name}.data", "--sysroot", folder / "sysroot", "-f", "folded")
            stacks = folded(report.stdout)
            total = sum(stacks.values())
            whole = sum(weight for stack, weight in stacks.items() if not stack[0].startswith("[cut"))
            print(f"{architecture:8} {name:14} {total:6} samples {100 * whole / total:7.2f}% whole")


if __name__ == "__main__":
    main()
