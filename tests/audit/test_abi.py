"""The kind `abi` of `truestack check`, and what it makes of vector registers, signing and ORC."""

import json
import re
import struct
import unittest
from pathlib import Path

from harness import NATIVE, TARGETS, Case, run, truestack

FRAMES = Path(__file__).parent / "programs/frames.c"
ARM = ".syntax unified\n.arch armv8-a\n.fpu neon-fp-armv8\n"
# Each instruction, with the callee-saved registers that the architecture's manual says it changes.
WRITES = {
    "aarch64": """
        movi v8.16b, #0 = d8;  fadd d15, d0, d1 = d15;  fmov d9, x0 = d9;  ldr q10, [x0] = d10
        ld1 {v6.8h-v9.8h}, [x0] = d8 d9;  ld2r {v15.4s, v16.4s}, [x0] = d15;  ldp s11, s0, [x0] = d11
        ld1 {v12.s}[1], [x0] = d12;  scvtf d8, x0 = d8;  xtn v8.8b, v0.8h = d8;  eor x19, x0, x1 = x19
        add z9.s, z0.s, z1.s = d9;  ld1w z10.s, p0/z, [x0] = d10
        mov v8.d[1], x0 =;  ld1 {v8.s}[2], [x0] =;  xtn2 v8.16b, v0.8h =;  fcmp d8, #0.0 =;  fmov x8, d9 =
        st1 {v8.16b}, [x0] =;  add v16.4s, v8.4s, v9.4s =;  umov w9, v8.b[0] =;  ptrue p8.b =""",
    "arm": """
        vmov.i8 q4, #0 = d8 d9;  vadd.i16 d15, d0, d1 = d15;  vmull.u8 q7, d0, d1 = d14 d15
        vmovn.i16 d8, q0 = d8;  vshrn.i16 d10, q0, #1 = d10;  vmovl.u8 q5, d0 = d10 d11;  vtrn.8 d0, d9 = d9
        vmul.i16 q6, q0, d1[0] = d12 d13;  vaddhn.i16 d8, q0, q1 = d8;  vtbl.8 d8, {d0}, d1 = d8
        vld1.8 {d6-d9}, [r0] = d8 d9;  vld2.16 {d6[1], d8[1]}, [r0] = d8;  vld1.8 {d7[], d8[]}, [r0] = d8
        vadd.f32 s31, s0, s1 = d15;  vcvt.f64.f32 d8, s0 = d8;  vcvt.s32.f64 s16, d0 = d8;  vldr s17, [r0] = d8
        vdup.8 q4, r0 = d8 d9;  vmov d9, r0, r1 = d9;  vmov s15, s16, r0, r1 = d8;  mul r4, r0, r1 = r4
        vadd.f32 s8, s0, s1 =;  vcvt.f32.f64 s15, d8 =;  vcmp.f64 d8, d9 =;  vmov r0, r1, d8 =
        vst1.8 {d8}, [r0] =;  vadd.i8 q8, q4, q5 =;  vmovn.i16 d7, q4 =""",
    "ppc64le": "fadd 14, 1, 2 = f14;  lfd 31, 0(3) = f31;  fneg 20, 1 = f20;  li 30, 0 = r30;  fcmpu 4, 14, 15 =",
    "riscv64": "fadd.d fs0, fa0, fa1 = f8;  fld fs11, 0(a0) = f27;  li s1, 0 = s1;  feq.d a0, fs0, fs1 =",
    "x86-64": "xor %ebx, %ebx = rbx;  imul %rdi, %r12 = r12;  cpuid = rbx;  mov (%rdi), %rbp = rbp;  emms =",
    "i386": "inc %esi = esi;  mov %ebx, %eax =",
}
RETURNS = {"arm": "bx lr", "ppc64le": "blr"}


def function(name, body, exported=True):
    return f"{f'.globl {name}' if exported else ''}\n.type {name}, %function\n{name}:\n{body}\n.size {name}, .-{name}\n"


class Abi(Case):
    def findings(self, text, target=NATIVE, kind="abi"):
        prefix = {"arm": ARM, "aarch64": ".arch armv8.3-a+sve\n"}.get(target.name, "")
        (self.folder / "code.s").write_text(prefix + text.replace(";", "\n"))
        unlinked = self.compile("code.o", "-c", self.folder / "code.s", target=target)
        findings = json.loads(truestack("check", "--json", unlinked, status=None).stdout)
        return {finding["function"]: finding["message"] for finding in findings if finding["kind"] == kind}

    def test_the_registers_that_are_not_judged_are_named(self):
        self.assertEqual(self.findings(function("f", "vxor 20, 20, 20; blr"), TARGETS["ppc64le"]), {})
        for command in ["check"], ["fix", "-o", self.folder / "fixed.o"]:
            self.assertIn("v20 to v31", truestack(*command, self.folder / "code.o", status=None).stderr)

    def changed(self, text, target=NATIVE):
        found = self.findings(text, target).items()
        return {name: re.findall("callee-saved (.*), and leaves", message)[0].split(", ") for name, message in found}

    def test_each_way_to_write_a_callee_saved_register(self):
        for name, prefix in [*((name, "") for name in WRITES), ("arm", ".thumb\n")]:
            cases = [case.split("=") for case in re.split("[;\n]", WRITES[name].strip())]
            bodies = [function(f"f{i}", f"{code}; {RETURNS.get(name, 'ret')}") for i, (code, _) in enumerate(cases)]
            found = self.changed(prefix + "".join(bodies), TARGETS[name])
            for i, (code, expected) in enumerate(cases):
                self.assertEqual(found.get(f"f{i}", []), expected.split(), f"{name} {prefix}{code}")

    def test_what_is_put_back_is_not_reported(self):
        bodies = {
            "pair": ("stp d8, d9, [sp, #-16]!; movi d8, #0; movi d9, #0; ldp d8, d9, [sp], #16; ret", []),
            "by_pointer": ("sub sp, sp, #16; mov x9, sp; st1 {v8.8b, v9.8b}, [x9]; movi d9, #0;"
                           "ld1 {v8.8b, v9.8b}, [sp], #16; ret", []),
            "in_register": ("fmov x9, d8; fmov d0, x19; movi d8, #0; mov x19, #1; fmov d8, x9; fmov x19, d0; ret", []),
            "swapped": ("stp d8, d9, [sp, #-16]!; ldp d9, d8, [sp], #16; ret", ["d8", "d9"]),
            "overwritten": ("str d8, [sp, #-16]!; str x0, [sp]; ldr d8, [sp], #16; ret", ["d8"]),
            "one_exit": ("str d8, [sp, #-16]!; movi d8, #0; cbz x0, 1f; ldr d8, [sp]; 1: add sp, sp, #16; ret", ["d8"]),
            "one_path": ("cbz x0, 2f; 1: add x20, x20, #1; subs x0, x0, #1; b.ne 1b; 2: ret", ["x20"]),
            "saves_for_helper": ("str d10, [sp, #-16]!; mov x15, x30; bl helper; ldr d10, [sp], #16; ret x15", []),
            "forgets_helper": ("stp x29, x30, [sp, #-16]!; bl helper; ldp x29, x30, [sp], #16; ret", ["d10"]),
            "jumps_to_helper": ("b helper", ["d10"]),
        }  # fmt: skip
        text = "".join(function(name, body) for name, (body, _) in bodies.items())
        found = self.changed(text + function("helper", "movi d10, #0; ret", exported=False), TARGETS["aarch64"])
        self.assertEqual(found, {name: expected for name, (_, expected) in bodies.items() if expected})

    def test_a_global_helper_is_one_only_within_its_library(self):
        helper = function("lib_helper", "test %edi, %edi; jz 1f; inc %ebx; 1: ret")
        caller = "push %rbx; call lib_helper; pop %rbx; ret"
        self.assertEqual(self.changed(helper + function("lib_entry", caller)), {})
        self.assertEqual(self.changed(helper + function("main", caller)), {"lib_helper": ["rbx"]})

    def test_calls_with_a_misaligned_stack(self):
        bodies = {
            "bare": "call puts@PLT; ret",
            "through_got": "sub $16, %rsp; call *puts@GOTPCREL(%rip); add $16, %rsp; ret",
            "callback": "call *%rdi; ret",
            "by_helper": "call calls_out; ret",
            "aligned": "push %rax; call puts@PLT; call calls_out; pop %rax; ret",
            "realigned": "push %rbp; mov %rsp, %rbp; push %rax; and $-16, %rsp; call puts@PLT; leave; ret",
            "own_leaf": "call leaf; lea leaf(%rip), %rax; call *%rax; ret",
        }
        text = "".join(function(name, body) for name, body in bodies.items())
        text += function("calls_out", "push %rax; call puts@PLT; pop %rax; ret", False) + function("leaf", "ret", False)
        found = self.findings(text)
        self.assertEqual(set(found), {"bare", "through_got", "callback", "by_helper"})
        self.assertRegex(found["bare"], "at `call puts`, the stack pointer is 8 bytes below a multiple of 16")
        text = function("odd", "push {lr}; bl puts; pop {pc}")
        text += function("even", "push {r4, lr}; bl puts; pop {r4, pc}")
        self.assertEqual(set(self.findings(text, TARGETS["arm"])), {"odd"})

    def test_arm_tables_are_judged_on_d_registers(self):
        body = "push {r4, lr}; %s; vpush {d8, d9}; %s; vmov.i8 q4, #0; bl g; vpop {d8, d9}; %s; pop {r4, pc}"
        exidx = ".fnstart;" + body % (".save {r4, lr}", ".vsave {d8, d9}", "") + "; .fnend"
        pushed = ".cfi_def_cfa_offset 8; .cfi_offset r4, -8; .cfi_offset lr, -4"
        saved = ".cfi_def_cfa_offset 24; .cfi_offset d8, -24; .cfi_offset 82, -16; .cfi_offset 83, -12"
        popped = ".cfi_def_cfa_offset 8; .cfi_restore d8; .cfi_restore 82; .cfi_restore 83"
        cfi = ".cfi_startproc;" + body % (pushed, saved, popped) + "; .cfi_endproc"
        cases = {
            "cfi": cfi,
            "misplaced": cfi.replace("82, -16", "82, -24"),
            "unsaid": cfi.replace(".cfi_offset d8, -24", ""),
            "exidx": exidx,
            "padded": exidx.replace(".vsave {d8, d9}", ".pad #16"),
            "shifted": exidx.replace(".vsave {d8, d9}", ".vsave {d9, d10}"),
        }
        found = self.findings("".join(function(*case) for case in cases.items()), TARGETS["arm"], "wrong")
        named = {name: re.findall(r"caller's (d\d+)", message) for name, message in found.items()}
        self.assertEqual(named, {"padded": ["d8"], "shifted": ["d8"], "misplaced": ["d9"], "unsaid": ["d8"]})

    def test_the_signing_state_is_judged(self):
        target = TARGETS["aarch64"]
        right = ".cfi_startproc; paciasp; .cfi_negate_ra_state; nop; autiasp; .cfi_negate_ra_state; ret; .cfi_endproc"
        cases = {
            "right": right,
            "never": right.replace(".cfi_negate_ra_state", ""),
            "still": right.replace("autiasp; .cfi_negate_ra_state", "autiasp"),
            "key": right.replace("iasp", "ibsp"),
        }
        found = self.findings("".join(function(*case) for case in cases.items()), target, "wrong")
        self.assertEqual(set(found), {"never", "still", "key"})
        self.assertIn("is not signed, but the code has signed it", found["never"])
        self.assertIn("key A, but the code uses key B", found["key"])
        for flag in "pac-ret", "pac-ret+b-key":
            truestack("check", self.compile("f.o", "-c", "-O2", f"-mbranch-protection={flag}", FRAMES, target=target))


class Orc(Case):
    """The tables are written here, from the kernel's asm/orc_types.h."""

    CODE = """
        .globl f, entry; .type f, @function
        f: push %rbp; f1: mov %rsp, %rbp; f2: call g; pop %rbp; f3: ret; .size f, .-f
        entry: nop; e1: nop; e2: ud2; e3:
    """
    CFA, BP, SP = 1, 4, 5
    # The last byte of an entry for a call, for registers, for an iret frame, and for the stack's end.
    LAYOUTS = {"4.19": (0, 1, 2, 4), "6.3": (0, 5, 6, 8), "6.4": (2, 11, 12, 1)}

    def build(self, layout, pushed=16):
        call, registers, iret, end = self.LAYOUTS[layout]
        rows = [
            ("entry", 0, 0, self.SP, iret),
            ("e1", 0, 0, self.SP, registers),
            ("e2", 0, 0, 0, end),
            ("e3", 0, 0, 0, 0),
            ("f", 8, 0, self.SP, call),
            ("f1", pushed, -16, self.SP | self.CFA << 4, call),
            ("f2", 16, -16, self.BP | self.CFA << 4, call),
            ("f3", 8, 0, self.SP, call),
            ("entry", 0, 0, 0, 0),
        ]
        text = self.CODE + '.section .orc_unwind_ip, "a"\n' + "".join(f".long {row[0]} - .\n" for row in rows)
        entries = b"".join(struct.pack("<hhBB", *row[1:]) for row in rows)
        text += f'.section .orc_unwind, "a"\n.byte {", ".join(map(str, entries))}\n'
        (self.folder / "module.s").write_text(text + '.section .gnu.linkonce.this_module, "aw"\n.byte 0\n')
        return self.compile("module.ko", "-c", "-Wa,--keep-locals", self.folder / "module.s")

    def faults(self, file):
        findings = json.loads(truestack("check", "--json", file, status=None).stdout)
        return [finding for finding in findings if finding["function"] == "f"]

    def test_each_layout_is_read_and_judged(self):
        for layout in self.LAYOUTS:
            with self.subTest(layout):
                module = self.build(layout)
                self.assertEqual(self.faults(module), [])
                rules = "".join(truestack("rules", module, name).stdout for name in ("entry", "e1"))
                self.assertRegex(rules, r"ORC +interrupted: cfa=\[rsp\+24\] ra=\[rsp\]")
                self.assertRegex(rules, r"cfa=\[rsp\+152\] ra=\[rsp\+128\] rax=\[rsp\+80\].* r15=\[rsp\]")
                [finding] = self.faults(self.build(layout, pushed=24))
                self.assertIn("ORC says that the CFA is rsp+24, but the code has it in rsp+16", finding["message"])

    def test_a_kernel_address_is_not_negative(self):
        kernel = self.folder / "vmlinux"
        run("ld", "-Ttext=0xffffffff81000000", "--defsym=g=entry", "-e", "entry", "-o", kernel, self.build("6.4", 24))
        self.assertEqual([finding["address"] for finding in self.faults(kernel)], [0xFFFFFFFF81000001])


if __name__ == "__main__":
    unittest.main()
