"""Debian's libraries for other architectures, its kernels and its sources, fetched without installing them."""

import os
import shlex
from pathlib import Path

from harness import SOURCE, Target, run

# Debian 12 is not built for the other targets.
DEBIAN_NAMES = {"i386": "i386", "arm": "armhf", "aarch64": "arm64", "ppc64le": "ppc64el"}
PACKAGES = "libgmp10 libgmp-dev libssl3 libssl-dev"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "truestack-libraries"


def with_apt(arch: str, cache: Path, script: str) -> None:
    """Runs a script that has the functions of scripts/foreign-apt.sh."""
    run("env", f"arch={arch}", f"cache={cache}", "bash", "-ec", 'die() { echo "$*" >&2; exit 1; }; . "$0"; ' + script,
        SOURCE / "scripts/foreign-apt.sh", timeout=3600)


def unpacked(arch: str, name: str, packages: str) -> Path:
    """The folder under which the packages are. `packages` is shell text."""
    folder = CACHE / name / "root"
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with_apt(arch, folder.parent, f'fetch_lists; unpack "$cache/root" {packages}')
        (folder / "done").touch()
    return folder


def kernel(arch: str) -> Path:
    """The folder under which Debian's cloud kernel and its debug files are."""
    image = '$(foreign_apt apt-cache depends "linux-image-cloud-$arch" | awk \'/Depends:/ { print $2, $2 "-dbg" }\')'
    return unpacked(arch, f"kernel-{arch}", image)


def fetch_source(package: str, folder: Path) -> None:
    """Unpacks a source package of Debian 12 in `folder`."""
    with_apt("amd64", CACHE / "sources",
             f"fetch_lists bookworm; cd {shlex.quote(str(folder))}; foreign_apt apt-get source {package}")


def root(target: Target) -> Path | None:
    """The folder under which the target's packages are, or None if Debian has none."""
    if target.name == "x86-64":
        return Path("/")
    if target.name not in DEBIAN_NAMES:
        return None
    arch = DEBIAN_NAMES[target.name]
    return unpacked(arch, arch, PACKAGES)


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
