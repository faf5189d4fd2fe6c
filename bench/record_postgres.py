"""Attaches to a running PostgreSQL under pgbench by its first process, and counts what is whole.

Usage: record_postgres.py [SECONDS]

It makes a server of its own, which listens only on a socket in a temporary folder. Run it as root.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import TRUESTACK, run, truestack
from recording import all_stacks, wait_until, weight_under, whole_share

CLIENTS = 4
OWNER = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]


def measure(server: int, folder: Path, seconds: float) -> None:
    program = shutil.copy(TRUESTACK, folder)
    users: dict[str, list[str]] = {"root": [], "its user": OWNER}
    for who, prefix in users.items():
        for kind in ("CPU", "wall"):
            profile = folder / f"{who}-{kind}.pb.gz"
            run(*prefix, program, "record", *["--wall"] * (kind == "wall"), "-o", profile, "-d", seconds, "-p", server)
            children = Path(f"/proc/{server}/task/{server}/children").read_text().split()
            backends = {int(pid) for pid in children if "[local]" in Path(f"/proc/{pid}/cmdline").read_text()}
            threads = json.loads(truestack("report", profile, "-f", "json").stdout)["threads"]
            stacks = all_stacks(profile)
            print(f"{kind:4} as {who:8}: {len(backends & {thread['pid'] for thread in threads})} of {len(backends)}",
                  f"backends, {len(threads)} of {len(children) + 1} processes, {whole_share(stacks):.2%} whole,",
                  f"{weight_under(stacks, '[not sampled]') / sum(stacks.values()):.2%} not sampled", flush=True)


def main() -> None:
    seconds = float(sys.argv[1]) if sys.argv[1:] else 3
    tools = max(Path("/usr/lib/postgresql").iterdir()) / "bin"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        run(*OWNER, tools / "initdb", "--no-sync", "-U", "owner", folder / "data", cwd=folder)
        serve = [*OWNER, str(tools / "postgres"), "-F", "-D", f"{folder}/data", "-k", name, "-h", ""]
        pgbench = [str(tools / "pgbench"), "-h", name, "-U", "owner", "postgres"]
        with subprocess.Popen(serve, cwd=folder, stderr=subprocess.DEVNULL) as server:
            try:
                assert wait_until(lambda: not run(*pgbench, "-i", status=None).returncode)
                with subprocess.Popen([*pgbench, "-c", str(CLIENTS), "-T", "600"], stdout=subprocess.DEVNULL) as load:
                    try:
                        time.sleep(0.5)
                        measure(server.pid, folder, seconds)
                    finally:
                        load.kill()
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
