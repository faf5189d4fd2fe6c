"""Writes the fuzzers' first inputs to the current folder, in a folder for each.

Nothing is recorded, so they are the same each time. The fuzzers must run in this folder, where some find `tiny`."""

import gzip
import random
import struct
import zipfile
from pathlib import Path

import perf_file as perf
from harness import NATIVE, SOURCE, TARGETS, run, truestack
from kernel_dump import Machine, build_kernel

DEMO = SOURCE / "examples/demo"
TINY, BASE, STACK, PAGE = "/proc/self/cwd/tiny", 0x7F0000000000, 0x7FFC00000000, 0x1000
BUILD_ID = bytes(range(20))
SAME_PATHS = (f"-ffile-prefix-map={SOURCE}=.", f"-ffile-prefix-map={Path.cwd()}=.")

FOLDED = "main;work;leaf_[i] 42\nmain;[cut: too deep];sys_read_[k] 7\r\n# A comment\nmain;a b;b_[t] 0.25\n"
PERF_SCRIPT = """\
# captured on    : Thu Jan  1 00:00:00 1970
cc1 4711/4712 [003] 1234.567890:    1001001 cpu-clock:u:
\tffffffff81000010 schedule+0x10 ([kernel.kallsyms])
\t    7f3a1c2b4d10 grow(int) (inlined)
\t    7f3a1c2b4d10 malloc@@GLIBC_2.2.5+0x20 (/usr/lib/libc.so.6)
\t            1130 [unknown] (/tmp/perf-4711.map)
\t            1040 main+0x4 (/a b/cc1)

Web Content  4711 [000] K 1235.000000001: sched:sched_switch: prev_comm=a
\t            1040 b (/a b/cc1)

   cc1  4711  1236.500000:        250 cycles:      401136 main+0x6 (/a b/cc1)
"""
CALLGRIND = """\
# callgrind format
creator: callgrind-3.19.0
pid: 7
cmd: ./a b
part: 1
thread: 2
desc: Trigger: Program termination
desc: I1 cache: 32768 B, 64 B, 8-way associative
positions: instr line
events: Ir Dr
summary: 37 4

ob=(1) /a
fl=(1) a.c
fn=(1) main
0x1000 3 5 1
fi=(2) a.h
+4 * 2
jcnd=1/2 +8 +1
* *
jfi=(1)
jfn=(2) a'2
jump=3 0x2000 9
+1 -1
fe=(1)
cob=(2) /lib/b.so
cfi=(3) b.c
cfn=(3) b(int)
calls=2 0x3000 10
+5 4 30 3

ob=(2)
fl=(3)
fn=(3)
0x3000 10 30 3
cfn=(2)
rcalls=1 0x2000 9
* * 1
totals: 37 4
"""
TEXTS = {
    "depth_calls_file": ["main -> a, b(int, int) # Why.\nparse = 640\r\nf<a, b>::operator-> ->\n"],
    "firmware_registers": ["r0 0x1 1\nsp 0x20001000\npc 0x800012a <main+2>\nxpsr 0x61000003\nmsp=20000f00\n",
                           "(0) ra (/32): 0x1\nx2/sp 80001000\nPC = 80000010, mepc: 0x80000004\n"],
    "formats_callgrind": [CALLGRIND],
    "formats_folded": [FOLDED],
    "formats_perf_script": [PERF_SCRIPT],
    "process_maps": ["1000-2000 r-xp 00001000 08:01 42 /a b (deleted)\n3000-4000 rw-p 00000000 00:00 0 [stack]\n"],
    "runtimes_jit_names": ["1000 20 JS:*f a.js:1:2\n0x1010 0x40 La/B;f\n"],
    "symbols_names": ["_D3app4workFiZv", "La/B;f([I)V", "_ZNK1a1bEi", "_ZN1aIiE1bIcEEvT_.cold", "_ada_a__b__2",
                      "_RNvCs1_1a1b", "_ZN1a1b17h0123456789abcdefE"],
}


def add(fuzzers: str, *seeds: bytes | str | Path) -> None:
    for folder in map(Path, fuzzers.split()):
        folder.mkdir(exist_ok=True)
        for seed in seeds:
            content = seed.read_bytes() if isinstance(seed, Path) else seed.encode() if isinstance(seed, str) else seed
            (folder / str(len(list(folder.iterdir())))).write_bytes(content)


def section(path: object, name: str, objcopy: str = "objcopy") -> bytes:
    run(objcopy, "--dump-section", f"{name}=section", path, "/dev/null")
    return Path("section").read_bytes()


def add_code() -> None:
    for target in map(TARGETS.__getitem__, ("x86-64", "arm", "aarch64", "ppc64", "riscv64")):
        gcc, objcopy = target.tool("gcc"), target.tool("objcopy")
        run(gcc, "-O2", "-g", *SAME_PATHS, "-funwind-tables", "-fPIC", "-c", "-o", "demo.o", DEMO / "demo.c")
        run(gcc, "-shared", "-nostdlib", "-Wl,-z,max-page-size=4096", "-o", "demo.so", "demo.o")
        add("audit_object", Path("demo.o"))
        add("image_elf symbols_binary runtimes_go_table", Path("demo.o"), Path("demo.so"))
        add("analysis_unwind isa_decoders", section("demo.so", ".text", objcopy))
        if target.name == "arm":
            index = section("demo.so", ".ARM.exidx", objcopy)
            add("image_exidx", bytes([len(index) // 8]) + index + bytes(8))
        else:
            add("image_cfi", section("demo.so", ".eh_frame", objcopy))
    for name, target_name in (("amd64", "x86-64"), ("arm64", "aarch64"), ("armhf", "arm"), ("ppc64el", "ppc64le")):
        run(TARGETS[target_name].tool("gcc"), "-c", "-o", "assembly.o", DEMO / f"demo-{name}.S")
        add("audit_object", Path("assembly.o"))
        add("audit_assembly", DEMO / f"demo-{name}.S")


def add_split_dwarf() -> None:
    """One file is both a binary and its package."""
    run("clang", "-O2", "-g", *SAME_PATHS, "-w", "-gsplit-dwarf", "-fPIC", "-c", "-o", "split.o", DEMO / "demo.c")
    run("clang", "-shared", "-nostdlib", "-o", "packaged.so", "split.o")
    run("llvm-dwp", "-o", "split.dwp", "split.dwo")
    Path("split.dwo").unlink()
    for name in ("info.dwo", "abbrev.dwo", "str.dwo", "str_offsets.dwo", "rnglists.dwo", "cu_index"):
        section("split.dwp", f".debug_{name}")
        run("objcopy", "--add-section", f".debug_{name}=section", "packaged.so")
    add("symbols_package", Path("packaged.so"))
    with zipfile.ZipFile("archive.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo("a"), bytes(200))
    add("symbols_names", Path("archive.zip"))


def add_firmware() -> None:
    """Both fuzzers take an input's size for its instruction set, so each seed comes in several sizes."""
    handlers = {
        "thumbv7m-none-eabi": "mrs r0, psp; ldr r3, =0x20000000; ldr r2, [r3]; stmdb r0!, {r4-r11}; str r0, [r2];"
        "push {r3, lr}; bl 1f; pop {r3, lr}; ldr r1, [r3]; ldr r0, [r1]; ldmia r0!, {r4-r11}; msr psp, r0; 1: bx lr",
        "riscv32": "addi sp, sp, -16; sw ra, 0(sp); csrr ra, mepc; sw ra, 4(sp); lui t0, 0x80000; lw t1, 0(t0);"
        "sw sp, 0(t1); csrrw sp, mscratch, sp; jal 1f; lw t1, 0(t0); lw sp, 0(t1); lw ra, 4(sp); csrw mepc, ra;"
        "lw ra, 0(sp); addi sp, sp, 16; mret; 1: ret",
    }
    for triple, text in handlers.items():
        run("llvm-mc", f"--triple={triple}", "--filetype=obj", "-o", "handler.o", input=text)
        code = section("handler.o", ".text", "llvm-objcopy")
        add("firmware_handlers", code, code + b"\0")

    def described(*names: str) -> str:
        registers = "".join(f'<reg name="{name}" bitsize="32"/>' for name in names)
        return f'l<target><xi:include href="a.xml"/></target>\nl<feature>{registers}</feature>\n'

    word = "03100020"
    stopped = f"T02\n{word * 33}\n" + f"{word}\n{word * 8}\nOK\n" * 8 + "E01\nT05\n0* \nW00"
    for replies in ("+" + stopped[4:], "+" + described("sp", "lr", "ra", "pc", "xpsr", "psp", "mepc") + stopped):
        add("firmware_stub", *(replies + "\n" * extra for extra in range(4)))
    add("firmware_stub", "$T02#b6+$#00+$#00+$S05#b8-+$0*\"#7c")


def add_kernel_tables() -> None:
    for name in ("x86-64", "aarch64"):
        machine = Machine(TARGETS[name], build_kernel(TARGETS[name], Path("vmlinux")))
        add("stack_kernel_dump", machine.elf(), machine.compressed(), machine.flattened())
    for call in (0, 2):  # The type of a call's entry, before Linux 6.4 and since.
        entries = [(8, 0, 5, call), (16, -16, 0x14, call), (0, 0, 5, call + 1), (-8, 0, 8, call + 2), (0, 0, 0, 0)]
        add("image_orc", struct.pack("<5i", 100, 120, 110, 130, 140) +
            b"".join(struct.pack("<hhBB", *entry) for entry in entries))
    source = "struct a { int x; union { struct { char y[3]; enum { E } c; } b; void (*f)(int); }; } a;"
    run("clang", "--target=bpf", "-g", *SAME_PATHS, "-c", "-o", "types.o", "-x", "c", "-", input=source)
    add("record_kernel_fields", section("types.o", ".BTF", "llvm-objcopy"))


def stack_of(at: dict[str, int]) -> bytes:
    return struct.pack("<8xQ8xQ", at["in_outer"], at["in_start"])


def add_perf_data(at: dict[str, int]) -> None:
    chain = [perf.CONTEXT_USER, at["in_middle"], at["in_outer"], at["in_start"]]
    common = perf.IP | perf.TID | perf.TIME | perf.CALLCHAIN
    for recording in (
        perf.PerfFile(build_ids={TINY: BUILD_ID}),
        perf.PerfFile("ppc", ">", 4, common | perf.ID | perf.CPU | perf.READ, events=("cycles", "faults")),
        perf.PerfFile(fields=common | perf.IDENTIFIER | perf.PERIOD | perf.RAW, events=("cpu-clock", "offcpu-time")),
        perf.PerfFile(fields=common | perf.REGS_USER | perf.STACK_USER, register_mask=0b111 << 6),
    ):
        recording.name("a", 1, misc=perf.EXEC)
        recording.map(TINY, BASE + PAGE, 2, offset=PAGE)
        recording.fork(1, 2, 3)
        recording.sample(chain, 5, registers=(STACK, STACK, chain[1]), stack=stack_of(at),
                         counts=(5, 6))
        recording.end_round()
        recording.sample([perf.CONTEXT_KERNEL, 2**64 - 2**31, perf.CONTEXT_DEFERRED, 9], 4, pid=2,
                         event=len(recording.events) - 1, registers=(0, 0, 0), counts=(7, 9))
        recording.user_chain(9, chain[1:], 6, pid=2)
        recording.lose(3, 7)
        recording.exit(2, 8)
        add("samples_perf_data", recording.as_file(), recording.as_pipe())
    recording.compress()
    add("samples_perf_data", recording.as_file())


def add_core(at: dict[str, int]) -> None:
    def note(kind: int, content: bytes) -> bytes:
        return struct.pack("<III8s", 5, len(content), kind, b"CORE") + content + bytes(-len(content) % 4)

    status = struct.pack("<12xH18xI76x128xQ16xQ64x", 11, 1, at["in_middle"], STACK)
    notes = (note(1, status) + note(3, struct.pack("<24xI12x16s80s", 1, b"tiny", b"tiny a")) +
             note(6, struct.pack("<8Q", 6, PAGE, 3, BASE + 64, 9, at["_start"], 0, 0)) +
             note(0x46494C45, struct.pack("<5Q", 1, PAGE, BASE, BASE + 4 * PAGE, 0) + TINY.encode() + b"\0"))
    segments = [(4, 0, notes), (1, BASE, Path("tiny").read_bytes()[:PAGE]),
                (1, STACK, stack_of(at))]
    headers = struct.pack("<16sHHI8xQ12xHHH6x", b"\x7fELF\2\1\1", 4, 62, 1, 64, 64, 56, len(segments))
    offset = 64 + 56 * len(segments)
    for kind, address, content in segments:
        headers += struct.pack("<IIQQ8xQQ8x", kind, 5, offset, address, len(content), len(content))
        offset += len(content)
    add("stack_core", headers + b"".join(content for _, _, content in segments))


def add_saved_profiles() -> None:
    """Those of the first release, and the others' seeds as we write them now."""
    saved = SOURCE / "tests/formats/saved"
    add("formats_callgrind", saved / "first.callgrind")
    add("formats_folded", saved / "first.folded")
    add("formats_pprof", saved / "first.pb.gz", gzip.decompress((saved / "first-page-faults.pb.gz").read_bytes()))
    for source in (saved / "first.pb.gz", "formats_callgrind/0", "formats_perf_script/0"):
        for name in ("converted.pb.gz", "converted.callgrind"):
            truestack("report", source, "-o", name)
        add("formats_pprof", gzip.decompress(Path("converted.pb.gz").read_bytes()))
        add("formats_callgrind", Path("converted.callgrind"))


def main() -> None:
    for fuzzer, texts in TEXTS.items():
        add(fuzzer, *texts)
    add("qemu_channel trace_totals", *(random.Random(seed).randbytes(400) for seed in range(4)))
    run(NATIVE.tool("gcc"), "-c", SOURCE / "tests/samples/programs/tiny.S")
    run(NATIVE.tool("gcc"), "-nostdlib", "-static-pie", f"-Wl,--build-id=0x{BUILD_ID.hex()}", "-o", "tiny", "tiny.o")
    symbols = map(str.split, run("nm", "--defined-only", "tiny").stdout.splitlines())
    at = {name: BASE + int(address, 16) for address, _, name in symbols}
    add_code()
    add_split_dwarf()
    add_firmware()
    add_kernel_tables()
    add_perf_data(at)
    add_core(at)
    add_saved_profiles()


if __name__ == "__main__":
    main()
