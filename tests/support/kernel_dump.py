"""Builds the dump of a machine that ran tests/stack/programs/kernel.S."""

import re
import struct
import zlib
from pathlib import Path

from harness import SOURCE, Target, run

PAGE = 4096
LINKED_AT, MOVED_BY = 0xffffffff81000000, 0x2e00000
STACK, MODULE, MODULE_CODE = 0xffffc90000004000, 0xffffffffc0008000, 0xffffffffc0001000
RAM = 0x40000000
USER_PC, USER_SP = 0x401000, 0x7ffc0000


def build_kernel(target: Target, path: Path, banner: str = "Linux version 6.1.0 #1") -> Path:
    run(target.tool("gcc"), "-nostdlib", "-static", f'-DBANNER="{banner}"', SOURCE / "tests/stack/programs/kernel.S",
        f"-Wl,-e,_stext,-Ttext={LINKED_AT:#x},--build-id=none,-z,max-page-size={PAGE}", "-o", path)
    return path


class Machine:
    """Physical memory, with four levels of page tables. The first page is their root, the second VMCOREINFO's."""

    def __init__(self, target: Target, vmlinux: Path) -> None:
        self.target, self.is_x86, self.memory = target, target.name == "x86-64", bytearray(2 * PAGE)
        listed = re.findall(r"^(\w+) \w (\w+)$", run("nm", vmlinux).stdout, re.M)
        self.at = {name: int(address, 16) + MOVED_BY for address, name in listed}
        root = 0xffffffff80000000 + RAM
        self.info = (f"OSRELEASE=6.1.0\nPAGESIZE={PAGE}\nSYMBOL(_stext)={self.at['_stext']:x}\n"
                     f"SYMBOL({'init_top_pgt' if self.is_x86 else 'swapper_pg_dir'})={root:x}\nNUMBER(VA_BITS)=48\n"
                     f"NUMBER(kimage_voffset)={root - RAM:#x}\nKERNELOFFSET={MOVED_BY:x}\n").encode()
        self.memory[PAGE:PAGE + len(self.info)] = self.info
        self.write(self.at["_stext"], b"\0")
        self.write(self.at["linux_banner"], b"Linux version 6.1.0 #1")
        self.load_module(vmlinux)
        self.in_driver = MODULE_CODE + self.at["in_driver"] - self.at["driver"]
        self.cpus = [self.crash(), self.registers(USER_PC, USER_SP)]

    def write(self, address: int, data: bytes) -> None:
        table = 0
        for shift in (39, 30, 21, 12):
            slot = table + (address >> shift) % 512 * 8
            if not self.memory[slot]:
                struct.pack_into("<Q", self.memory, slot, RAM + len(self.memory) + 3)
                self.memory += bytes(PAGE)
            table = struct.unpack_from("<Q", self.memory, slot)[0] - RAM - 3
        self.memory[table + address % PAGE:table + address % PAGE + len(data)] = data

    def load_module(self, vmlinux: Path) -> None:
        run(self.target.tool("objcopy"), "-O", "binary", "-j", ".driver", vmlinux, vmlinux.with_suffix(".driver"))
        code = vmlinux.with_suffix(".driver").read_bytes()
        self.write(MODULE_CODE, code)
        self.write(self.at["modules"], struct.pack("<Q", MODULE + 8))
        self.write(MODULE, struct.pack("<QQQ56s", 0, self.at["modules"], 0, b"widget"))
        self.write(MODULE + 400, struct.pack("<QQQQ", MODULE + 408, MODULE + 1024, 2, MODULE + 2048))
        self.write(MODULE + 1024 + 24, struct.pack("<IBBHQQ", 1, 2, 0, 1, MODULE_CODE, len(code)))
        self.write(MODULE + 2048, b"\0driver\0")

    def registers(self, pc: int, sp: int) -> bytes:
        """As struct pt_regs begins."""
        return struct.pack("<128xQ16xQ56x", pc, sp) if self.is_x86 else struct.pack("<248xQQ8x", sp, pc)

    def crash(self) -> bytes:
        """Each function's frame is a saved register and a return address. The interrupt has a stack of its own."""
        task = STACK + 4 * PAGE
        self.write(task, struct.pack("<8xQ8xQ", self.at["in_worker"], self.at["in_root"]))
        self.write(STACK, struct.pack("<8xQ", self.at["in_entry"]) + self.registers(self.in_driver, task))
        return self.registers(self.at["in_handler"], STACK)

    def notes(self, with_info: bool) -> bytes:
        def note(owner: bytes, kind: int, content: bytes) -> bytes:
            name = owner.ljust(len(owner) // 4 * 4 + 4, b"\0")
            return struct.pack("<III", len(owner) + 1, len(content), kind) + name + content + bytes(-len(content) % 4)
        statuses = b"".join(note(b"CORE", 1, bytes(112) + registers + bytes(8)) for registers in self.cpus)
        return statuses + note(b"VMCOREINFO", 0, self.info) * with_info

    def elf(self, with_info: bool = True) -> bytes:
        notes = self.notes(with_info)
        header = b"\x7fELF\2\1\1" + struct.pack("<9xHHIQQQIHHHHHH", 4, 62 if self.is_x86 else 183, 1, 0, 64, 0, 0, 64,
                                                56, 2, 0, 0, 0)
        return (header + struct.pack("<II6Q", 4, 0, 176, 0, 0, len(notes), len(notes), 0)
                + struct.pack("<II6Q", 1, 7, 176 + len(notes), 0, RAM, len(self.memory), len(self.memory), 0)
                + notes + self.memory)

    def compressed(self, with_info: bool = True) -> bytes:
        """As QEMU writes it: for arm64, with no machine's name and in blocks of 64 KB."""
        size, notes = PAGE if self.is_x86 else 16 * PAGE, self.notes(with_info)
        blocks = [zlib.compress(self.memory[at:at + size].ljust(size, b"\0"))
                  for at in range(0, len(self.memory), size)]
        bitmap_size = -(-(RAM // size + len(blocks)) // (8 * size)) * size
        bitmap = (((1 << len(blocks)) - 1) << RAM // size).to_bytes(bitmap_size, "little")
        header = struct.pack("<8sI260x152sIIII", b"KDUMP   ", 6, b"x86_64" if self.is_x86 else b"Unknown", 1, size, 1,
                             2 * bitmap_size // size)
        sub_header = struct.pack("<48xQQ40x", size + 104, len(notes)) + notes
        start = header.ljust(size, b"\0") + sub_header.ljust(size, b"\0")
        offset, descriptors = len(start) + 2 * bitmap_size + 24 * len(blocks), b""
        for block in blocks:
            descriptors += struct.pack("<QII8x", offset, len(block), 1)
            offset += len(block)
        return start + 2 * bitmap + descriptors + b"".join(blocks)

    def flattened(self) -> bytes:
        plain = self.compressed()
        pieces = [struct.pack(">qq", at, len(plain[at:at + 1000])) + plain[at:at + 1000]
                  for at in reversed(range(0, len(plain), 1000))]
        return b"makedumpfile".ljust(PAGE, b"\0") + b"".join(pieces) + struct.pack(">qq", -1, -1)
