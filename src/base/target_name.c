#include "base/target_name.h"

#include <elf.h>
#include <glib.h>

#ifndef EM_LOONGARCH
#define EM_LOONGARCH 258
#endif

static const struct {
    uint16_t number;
    const char *name;
} machines[] = {
    {EM_386, "i386"},
    {EM_X86_64, "x86-64"},
    {EM_ARM, "ARM"},
    {EM_AARCH64, "AArch64"},
    {EM_PPC, "PowerPC"},
    {EM_PPC64, "PowerPC64"},
    {EM_RISCV, "RISC-V"},
    {EM_MIPS, "MIPS"},
    {EM_S390, "IBM Z"},
    {EM_SPARC, "SPARC"},
    {EM_SPARC32PLUS, "SPARC"},
    {EM_SPARCV9, "SPARC V9"},
    {EM_68K, "m68k"},
    {EM_SH, "SuperH"},
    {EM_PARISC, "PA-RISC"},
    {EM_ALPHA, "Alpha"},
    {EM_IA_64, "Itanium"},
    {EM_LOONGARCH, "LoongArch"},
    {EM_XTENSA, "Xtensa"},
    {EM_AVR, "AVR"},
    {EM_MSP430, "MSP430"},
    {EM_ARC_COMPACT, "ARC"},
    {EM_ARCV2, "ARCv2"},
    {EM_MICROBLAZE, "MicroBlaze"},
    {EM_ALTERA_NIOS2, "Nios II"},
    {EM_OPENRISC, "OpenRISC"},
    {EM_TRICORE, "TriCore"},
    {EM_RX, "Renesas RX"},
    {EM_CSKY, "C-SKY"},
    {EM_QDSP6, "Hexagon"},
    {EM_BPF, "BPF"},
};

char *ts_target_name(const struct ts_abi *abi)
{
    g_autofree char *numbered = g_strdup_printf("ELF machine %u", abi->elf_machine);
    const char *name = numbered;
    for (size_t i = 0; i < TS_COUNT(machines); i++)
        if (machines[i].number == abi->elf_machine)
            name = machines[i].name;
    return g_strdup_printf("%u-bit %s-endian %s", abi->word_size * 8U,
                           abi->big_endian ? "big" : "little", name);
}
