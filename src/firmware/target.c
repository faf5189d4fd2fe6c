#include "firmware/target.h"

#include "core/isa/bare_metal.h"

#include <elf.h>
#include <inttypes.h>

static const struct {
    const char *name;
    uint16_t machine;
    uint32_t address; /* Or 0. */
} controls[TS_CONTROL_COUNT] = {
    [TS_XPSR] = {"xpsr", EM_ARM, 0},
    [TS_MSP] = {"msp", EM_ARM, 0},
    [TS_PSP] = {"psp", EM_ARM, 0},
    [TS_CFSR] = {"cfsr", EM_ARM, 0xe000ed28},
    [TS_HFSR] = {"hfsr", EM_ARM, 0xe000ed2c},
    [TS_MMFAR] = {"mmfar", EM_ARM, 0xe000ed34},
    [TS_BFAR] = {"bfar", EM_ARM, 0xe000ed38},
    [TS_SFSR] = {"sfsr", EM_ARM, 0xe000ede4},
    [TS_SFAR] = {"sfar", EM_ARM, 0xe000ede8},
    [TS_MEPC] = {"mepc", EM_RISCV, 0},
    [TS_MSCRATCH] = {"mscratch", EM_RISCV, 0},
    [TS_MCAUSE] = {"mcause", EM_RISCV, 0},
    [TS_MTVAL] = {"mtval", EM_RISCV, 0},
};

bool ts_target_word(struct ts_target *target, uint32_t address, uint32_t *out)
{
    uint8_t bytes[sizeof *out];
    if (!target->read(target, address, bytes, sizeof bytes))
        return false;
    *out = (uint32_t)ts_load(bytes, sizeof bytes, false);
    return true;
}

bool ts_target_control(struct ts_target *target, enum ts_control control, uint32_t *out)
{
    return target->read_control(target, control, out) ||
           (controls[control].address && ts_target_word(target, controls[control].address, out));
}

/* A debugger may have put a breakpoint there. */
static unsigned differing_halfwords(struct ts_target *target, struct ts_table code)
{
    enum { SAMPLE_SIZE = 128 };
    uint8_t bytes[SAMPLE_SIZE];
    size_t size = MIN(code.size, SAMPLE_SIZE) & ~1U;
    unsigned count = 0;
    if (!target->read(target, (uint32_t)code.address, bytes, size))
        return 0;
    for (size_t at = 0; at < size; at += 2)
        count += ts_load(bytes + at, 2, false) != ts_load(code.bytes + at, 2, false);
    return count;
}

/* Code that runs from RAM may not have been copied there yet, so only the pc's section counts. */
bool ts_check_target_runs(struct ts_target *target, const struct ts_image *image, const char *path,
                          GError **error)
{
    enum { SAMPLES = 16, BREAKPOINTS = 4, ALIGNMENT = 128 };
    struct ts_code_range range;
    if (!ts_image_code_range(image, target->registers.pc, &range) &&
        !ts_image_code_range(image, image->entry.address, &range))
        return true;
    for (unsigned i = 0; i <= SAMPLES; i++) {
        uint64_t address =
            i ? range.start + (range.end - range.start) / SAMPLES * (i - 1) : target->registers.pc;
        struct ts_table code =
            ts_image_bytes_from(image, address = MAX(address & -ALIGNMENT, range.start));
        code.size = address < range.end ? MIN(code.size, range.end - address) : 0;
        if (code.size && differing_halfwords(target, code) > BREAKPOINTS)
            return ts_fail(error,
                           "%s: is not what the target runs: the code differs at 0x%" PRIx64
                           ". Give the file that was flashed, or flash this one",
                           path, address);
    }
    return true;
}

int ts_target_register_named(const struct ts_abi *abi, const char *name)
{
    static const struct {
        const char *name;
        uint16_t machine;
        uint8_t number;
    } aliases[] = {
        {"sb", EM_ARM, 9},
        {"sl", EM_ARM, 10},
        {"fp", EM_ARM, 11},
        {"ip", EM_ARM, 12},
        {"r15", EM_ARM, TS_TARGET_PC},
        {"cpsr", EM_ARM, TS_FIRST_CONTROL + TS_XPSR},
        {"psr", EM_ARM, TS_FIRST_CONTROL + TS_XPSR},
        {"fp", EM_RISCV, 8},
    };
    if (!g_ascii_strcasecmp(name, "pc"))
        return TS_TARGET_PC;
    for (unsigned i = 0; i < TS_CONTROL_COUNT; i++)
        if (controls[i].machine == abi->elf_machine && !g_ascii_strcasecmp(name, controls[i].name))
            return (int)(TS_FIRST_CONTROL + i);
    for (unsigned i = 0; i < TS_COUNT(aliases); i++)
        if (aliases[i].machine == abi->elf_machine && !g_ascii_strcasecmp(name, aliases[i].name))
            return aliases[i].number;
    guint64 number = UINT64_MAX;
    if (g_ascii_tolower(*name) == (abi->elf_machine == EM_ARM ? 'r' : 'x'))
        g_ascii_string_to_unsigned(name + 1, 10, 0, TS_MAX_REGISTERS, &number, NULL);
    for (unsigned reg = 0; reg < abi->register_count; reg++)
        if (reg != abi->vector_length && !(ts_system_registers(abi) & TS_BIT(reg)) &&
            (reg == number || !g_ascii_strcasecmp(name, abi->register_names[reg])))
            return (int)reg;
    return -1;
}

void ts_target_set_register(struct ts_target *target, const struct ts_abi *abi, unsigned number,
                            uint32_t value)
{
    struct ts_registers *registers = &target->registers;
    registers->mode = abi->has_modes ? TS_MODE_POINTER_BIT : 0;
    if (number == TS_TARGET_PC) {
        registers->pc = ts_place_of_pointer(abi, value).address;
    } else {
        registers->values[number] = value;
        registers->known |= TS_BIT(number);
    }
}
