#include "core/isa/linkage.h"

#include <elf.h>

enum { TOC_BIAS = 0x8000 };

static const struct ts_linkage linkages[] = {
    {EM_X86_64, R_X86_64_RELATIVE, R_X86_64_IRELATIVE, .table_section = NULL},
    {EM_386, R_386_RELATIVE, R_386_IRELATIVE, .table_is_plt_got = true,
     .table_section = ".got.plt"},
    {EM_ARM, R_ARM_RELATIVE, R_ARM_IRELATIVE, .mode_in_symbols = true, .mapping_symbols = true},
    {EM_AARCH64, R_AARCH64_RELATIVE, R_AARCH64_IRELATIVE, .mapping_symbols = true},
    {EM_PPC, R_PPC_RELATIVE, R_PPC_IRELATIVE, .table_section = NULL},
    {EM_PPC64, R_PPC64_RELATIVE, R_PPC64_IRELATIVE, .local_entries = true, .table_section = ".got",
     .table_offset = TOC_BIAS, .traceback_size = 12, .nop_after_call = true},
    {EM_RISCV, R_RISCV_RELATIVE, R_RISCV_IRELATIVE, .mapping_symbols = true},
    {.elf_machine = EM_NONE},
};

const struct ts_linkage *ts_linkage_of(const struct ts_abi *abi)
{
    const struct ts_linkage *linkage = linkages;
    while (linkage->elf_machine != EM_NONE && linkage->elf_machine != abi->elf_machine)
        linkage++;
    return linkage;
}

unsigned ts_linkage_local_entry(const struct ts_linkage *linkage, uint8_t symbol_other)
{
    return linkage->local_entries ? PPC64_LOCAL_ENTRY_OFFSET(symbol_other) : 0;
}
