/* Little-endian ARM and Thumb under the EABI. */
#include "core/isa/arm.h"

#include "core/isa/assembler.h"
#include "core/isa/bare_metal.h"
#include "core/isa/branches.h"
#include "core/isa/relocations.h"

#include <elf.h>

enum { STATUS_THUMB = 1 << 5, XPSR_THUMB = 1 << 24 };

static const char *const names[] = {"r0", "r1", "r2",  "r3",  "r4",  "r5", "r6", "r7",
                                    "r8", "r9", "r10", "r11", "r12", "sp", "lr", "psp"};

/* struct sigcontext. From r0 on it is also struct pt_regs, and the order of perf and DWARF. */
/* clang-format off */
static const uint8_t context[] = {
    TS_NO_REGISTER, TS_NO_REGISTER, TS_NO_REGISTER, /* trap_no, error_code, oldmask */
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, ARM_FP, ARM_IP, ARM_SP, ARM_LR, TS_SLOT_PC, TS_SLOT_STATUS,
};
/* clang-format on */
enum { CONTEXT_R0 = 3 };

/* A signal frame is a struct ucontext, after a siginfo_t if the handler asked for one. */
enum { UCONTEXT_MCONTEXT = 20, SIGINFO_SIZE = 128 };

static bool decode(const struct ts_abi *abi, const uint8_t *bytes, size_t size,
                   struct ts_place place, struct ts_instruction *out)
{
    (void)abi;
    if (place.mode == TS_MODE_UNKNOWN)
        return false;
    return place.mode & TS_MODE_POINTER_BIT
               ? ts_arm_decode_thumb(bytes, size, place, ARM_A_PROFILE, out)
               : ts_arm_decode_arm(bytes, size, place, out);
}

static bool decode_m_profile(const struct ts_abi *abi, const uint8_t *bytes, size_t size,
                             struct ts_place place, struct ts_instruction *out)
{
    (void)abi;
    return place.mode != TS_MODE_UNKNOWN && place.mode & TS_MODE_POINTER_BIT &&
           ts_arm_decode_thumb(bytes, size, place, ARM_M_PROFILE, out);
}

/* What the profiles share. */
#define ARM                                                                                        \
    .qemu = "arm", .debian = "armhf", .elf_machine = EM_ARM, .word_size = 4,                       \
    .find_branches = ts_arm_find_branches, .instruction_alignment = 2, .longest_instruction = 4,   \
    .call_lengths = TS_BIT(2) | TS_BIT(4), .has_modes = true, .address_mask = UINT32_MAX,          \
    .register_names = names, .sp = ARM_SP, .frame_pointer = ARM_FP, .link = ARM_LR,                \
    .second_link = TS_NO_REGISTER, .table_pointer = TS_NO_REGISTER,                                \
    .entry_pointer = TS_NO_REGISTER, .vector_length = TS_NO_REGISTER,                              \
    .preserved = TS_BITS(4, ARM_FP), .frame_record = {.caller_frame = 0, .return_address = 4},     \
    .dwarf = {context + CONTEXT_R0, ARM_PC + 1}, .dwarf_return_address = ARM_LR,                   \
    .perf = {context + CONTEXT_R0, ARM_PC + 1},                                                    \
    .core = {context + CONTEXT_R0, TS_COUNT(context) - CONTEXT_R0},                                \
    .signal = {context, TS_COUNT(context)},                                                        \
    .linkage = {.relative = R_ARM_RELATIVE,                                                        \
                .irelative = R_ARM_IRELATIVE,                                                      \
                .mode_in_symbols = true,                                                           \
                .mapping_symbols = true,                                                           \
                .jumps_far_by_call = true,                                                         \
                .link_popping_routine = "__gnu_mcount_nc"},                                        \
    .relocations = TS_ON_HOST(ts_relocations_arm), .assembler = TS_ON_HOST(&ts_assembler_arm)

const struct ts_abi ts_abi_arm = {
    ARM,
    .name = "arm",
    .triplet = "arm-linux-gnueabihf",
    .decode = decode,
    .status_mode = STATUS_THUMB,
    .register_count = ARM_LR + 1,
    .system_calls = {.number_register = ARM_R7,
                     .exit = 1,
                     .exit_group = 248,
                     .clone = 120,
                     .clone3 = 435,
                     .execve = 11,
                     .execveat = 387,
                     .sigaction = 67,
                     .rt_sigaction = 174,
                     .signal_returns = {{.number = 119, .offset = UCONTEXT_MCONTEXT},
                                        {.number = 173,
                                         .offset = SIGINFO_SIZE + UCONTEXT_MCONTEXT}}},
};

const struct ts_abi ts_abi_cortex_m = {
    ARM,
    .name = "cortex-m",
    .triplet = "arm-none-eabi",
    .decode = decode_m_profile,
    .status_mode = XPSR_THUMB,
    .register_count = ARM_PSP + 1,
    .system_calls = {.number_register = ARM_R7},
};
