#include "core/isa/abi.h"

#include "core/base/text.h"
#include "core/isa/bare_metal.h"

extern const struct ts_abi ts_abi_x86_64, ts_abi_i386, ts_abi_arm, ts_abi_aarch64, ts_abi_ppc,
    ts_abi_ppc64, ts_abi_ppc64le, ts_abi_riscv64, ts_abi_cortex_m, ts_abi_riscv32,
    ts_abi_riscv32_zcmp;

#if defined(__x86_64__)
#define NATIVE ts_abi_x86_64
#elif defined(__i386__)
#define NATIVE ts_abi_i386
#elif defined(__aarch64__)
#define NATIVE ts_abi_aarch64
#elif defined(__arm__) && __ARM_ARCH_PROFILE == 'M'
#define NATIVE ts_abi_cortex_m
#elif defined(__arm__)
#define NATIVE ts_abi_arm
#elif defined(__powerpc64__) && defined(__LITTLE_ENDIAN__)
#define NATIVE ts_abi_ppc64le
#elif defined(__powerpc64__)
#define NATIVE ts_abi_ppc64
#elif defined(__powerpc__)
#define NATIVE ts_abi_ppc
#elif defined(__riscv_zcmp) && __riscv_xlen == 32
#define NATIVE ts_abi_riscv32_zcmp
#elif defined(__riscv) && __riscv_xlen == 32
#define NATIVE ts_abi_riscv32
#elif defined(__riscv)
#define NATIVE ts_abi_riscv64
#endif

const struct ts_abi *const ts_abis[] = {
#ifdef TS_NATIVE_ONLY
    &NATIVE,
#else
#ifndef TS_WITHOUT_X86
    &ts_abi_x86_64, &ts_abi_i386,
#endif
    &ts_abi_arm,    &ts_abi_aarch64, &ts_abi_ppc, &ts_abi_ppc64, &ts_abi_ppc64le, &ts_abi_riscv64,
#endif
    NULL,
};

const struct ts_abi *const ts_microcontroller_abis[] = {
#ifndef TS_NATIVE_ONLY
    &ts_abi_cortex_m,
    &ts_abi_riscv32,
    &ts_abi_riscv32_zcmp,
#endif
    NULL,
};

static const struct ts_abi *find_for_elf(const struct ts_abi *const *abi, unsigned machine,
                                         unsigned word_size, bool big_endian)
{
    while (*abi && ((*abi)->elf_machine != machine || (*abi)->word_size != word_size ||
                    (*abi)->big_endian != big_endian))
        abi++;
    return *abi;
}

const struct ts_abi *ts_abi_for_elf(unsigned machine, unsigned word_size, bool big_endian)
{
    return find_for_elf(ts_abis, machine, word_size, big_endian)
               ?: find_for_elf(ts_microcontroller_abis, machine, word_size, big_endian);
}

const struct ts_abi *ts_bare_metal_abi(const struct ts_abi *abi)
{
    return find_for_elf(ts_microcontroller_abis, abi->elf_machine, abi->word_size, abi->big_endian)
               ?: abi;
}

static const struct ts_abi *find_named(const struct ts_abi *const *abi, const char *name)
{
    while (*abi && !ts_text_equal((*abi)->name, name))
        abi++;
    return *abi;
}

const struct ts_abi *ts_abi_named(const char *name)
{
    return find_named(ts_abis, name) ?: find_named(ts_microcontroller_abis, name);
}

const struct ts_abi *ts_abi_with_attributes(const struct ts_abi *abi, const uint8_t *attributes,
                                            size_t size)
{
    static const char extension[] = "_zcmp";
    for (size_t at = 0; ts_text_equal(abi->name, "riscv32") && at + sizeof extension <= size; at++)
        if (!__builtin_memcmp(attributes + at, extension, sizeof extension - 1))
            return ts_abi_named("riscv32-zcmp") ?: abi;
    return abi;
}

const struct ts_abi *ts_abi_native(void)
{
    return &NATIVE;
}

void ts_registers_init(struct ts_registers *registers, const struct ts_abi *abi)
{
    *registers = (struct ts_registers){.mode = abi->has_modes ? TS_MODE_UNKNOWN : 0};
}

void ts_registers_set_slot(struct ts_registers *registers, const struct ts_abi *abi,
                           const struct ts_register_layout *layout, unsigned index, uint64_t word)
{
    unsigned slot = index < layout->count ? layout->slots[index] : TS_NO_REGISTER;
    word = ts_zero_extend(word, abi->word_size * 8);
    if (slot == TS_SLOT_PC) {
        registers->pc = ts_place_of_pointer(abi, word).address;
    } else if (slot == TS_SLOT_STATUS) {
        registers->mode = word & abi->status_mode ? TS_MODE_POINTER_BIT : 0;
    } else if (slot != TS_NO_REGISTER) {
        registers->values[slot] = word;
        registers->known |= TS_BIT(slot);
    }
}

void ts_registers_load(struct ts_registers *registers, const struct ts_abi *abi,
                       const struct ts_register_layout *layout, const void *bytes, size_t size)
{
    const uint8_t *word = bytes;
    ts_registers_init(registers, abi);
    for (unsigned i = 0; i < layout->count && i < size / abi->word_size; i++) {
        ts_registers_set_slot(registers, abi, layout, i,
                              ts_load(word, abi->word_size, abi->big_endian));
        word += abi->word_size;
    }
}
