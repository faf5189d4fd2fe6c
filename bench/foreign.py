"""Debian's GMP and OpenSSL for other architectures, unpacked in a cache folder."""

import os
from pathlib import Path

from harness import SOURCE, Target, run

# Debian 12 is not built for the other targets.
DEBIAN_NAMES = {"i386": "i386", "arm": "armhf", "aarch64": "arm64", "ppc64le": "ppc64el"}
PACKAGES = "libgmp10 libgmp-dev libssl3 libssl-dev"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "truestack-libraries"


def root(target: Target) -> Path | None:
    """The folder under which the target's packages are, or None if Debian has none."""
    if target.name == "x86-64":
        return Path("/")
    if target.name not in DEBIAN_NAMES:
        return None
    arch = DEBIAN_NAMES[target.name]
    folder = CACHE / arch / "root"
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        script = f'die() {{ echo "$*" >&2; exit 1; }}; . "$0"; fetch_lists; unpack "$cache/root" {PACKAGES}'
        run("bash", "-ec", script, SOURCE / "scripts/foreign-apt.sh",
            env={**os.environ, "arch": arch, "cache": str(folder.parent)})
        (folder / "done").touch()
    return folder


def multiarch(target: Target) -> str:
    return target.triplet.replace("i686", "i386")


def library(target: Target, name: str) -> Path | None:
    """A shared library of the target's toolchain, or of those packages."""
    found = Path(run(target.tool("gcc"), f"-print-file-name={name}").stdout.strip())
    if found.is_absolute() and name != "libcrypto.so.3":
        return found
    if (Path(target.sysroot) / "lib" / name).exists():
        return Path(target.sysroot) / "lib" / name
    packages = root(target)
    return packages / "usr/lib" / multiarch(target) / name if packages else None
