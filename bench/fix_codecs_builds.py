"""Builds of dav1d, x264 and libjpeg-turbo, for bench/fix_codecs.py. Their C is not optimised."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import Target, run

C_FLAGS = "-O0 -g1 -fasynchronous-unwind-tables"
FAMILIES = {"x86-64": "x86_64", "aarch64": "aarch64", "arm": "arm"}
HOURS = 3600


def configure_dav1d(source: Path, folder: Path, target: Target) -> None:
    family = FAMILIES[target.name]
    (folder / "cross.ini").write_text(
        f"[binaries]\nc = '{target.tool('gcc')}'\nar = '{target.tool('ar')}'\n"
        f"[host_machine]\nsystem = 'linux'\ncpu_family = '{family}'\ncpu = '{family}'\nendian = 'little'\n"
    )
    options = ["--buildtype=plain", "--default-library=static", f"-Dc_args={C_FLAGS}"]
    run("meson", "setup", f"--cross-file={folder / 'cross.ini'}", *options, folder, source, timeout=HOURS)


def configure_x264(source: Path, folder: Path, target: Target) -> None:
    options = ["--enable-static", "--enable-pic", "--bit-depth=8", f"--host={target.triplet}"]
    options += [f"--disable-{part}" for part in ("opencl", "avs", "swscale", "lavf", "ffms", "gpac", "lsmash")]
    run(source / "configure", f"--cross-prefix={target.triplet}-", *options, cwd=folder, timeout=HOURS)
    with open(folder / "config.mak", "a") as settings:
        settings.write(f"CFLAGS += {C_FLAGS}\n")


def configure_libjpeg_turbo(source: Path, folder: Path, target: Target) -> None:
    settings = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": FAMILIES[target.name],
        "CMAKE_C_COMPILER": target.tool("gcc"),
        "CMAKE_BUILD_TYPE": "None",
        "CMAKE_C_FLAGS": C_FLAGS,
        "CMAKE_CROSSCOMPILING_EMULATOR": ";".join(target.runner or ["env", "PATH=."]),
        "ENABLE_SHARED": "0",
        "NEON_INTRINSICS": "0",
        "REQUIRE_SIMD": "1",
        "WITH_TURBOJPEG": "0",
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-GNinja", source, *options, cwd=folder, timeout=HOURS)  # It writes gastest.o where it is run.


@dataclass(frozen=True)
class Codec:
    name: str
    configure: Callable[[Path, Path, Target], None]
    make: tuple[str, ...]
    assembly_objects: tuple[str, ...]  # Patterns.
    libraries: tuple[str, ...]  # Removed, so that the programs are linked again.


CODECS = (
    Codec(
        "dav1d",
        configure_dav1d,
        ("ninja", "-j1", "tools/dav1d", "tests/checkasm"),
        ("src/**/*.obj", "src/**/*.S.o"),
        ("src/libdav1d.a", "tests/checkasm"),
    ),
    Codec(
        "x264",
        configure_x264,
        ("make", "x264", "checkasm"),
        ("common/*/*-a*.o", "common/x86/*-64*.o"),
        ("libx264.a",),
    ),
    Codec(
        "libjpeg-turbo",
        configure_libjpeg_turbo,
        ("ninja", "-j1"),
        ("simd/**/*.asm.o", "simd/**/*.S.o"),
        ("libjpeg.a",),
    ),
)


def assembly_objects(codec: Codec, folder: Path) -> list[Path]:
    return sorted(path for pattern in codec.assembly_objects for path in folder.glob(pattern))


def build(codec: Codec, sources: Path, target: Target) -> Path:
    """Builds once, and keeps each object that the assembler wrote as NAME.plain."""
    folder = sources / f"build-{codec.name}-{target.name}"
    if not (folder / "built").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        codec.configure(next(path for path in sources.glob(f"{codec.name}-*") if path.is_dir()), folder, target)
        run(*codec.make, cwd=folder, timeout=HOURS)
        for path in assembly_objects(codec, folder):
            shutil.copy2(path, f"{path}.plain")
        (folder / "built").touch()
    return folder
