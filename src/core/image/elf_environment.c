#include "core/image/elf_environment.h"

#include "core/base/reader.h"
#include "core/base/text.h"

#include <elf.h>

static bool has_any_section(const struct ts_elf *elf, const char *const *names)
{
    for (uint32_t i = 0; i < elf->section_count; i++)
        for (const char *const *name = names; *name; name++)
            if (ts_text_equal(ts_elf_section(elf, i).name, *name))
                return true;
    return false;
}

/* Tag_CPU_arch_profile among a file's EABI build attributes, or 0. */
static unsigned arm_profile(const struct ts_elf *elf)
{
    enum { RAW_NAME = 4, NAME = 5, PROFILE = 7, LENGTH_SIZE = 4 };
    struct ts_elf_section section;
    if (!ts_elf_section_named(elf, ".ARM.attributes", &section))
        return 0;
    struct ts_reader in = ts_reader_of(section.bytes, (size_t)section.size, elf->big_endian);
    ts_read_bytes(&in, 1 + LENGTH_SIZE); /* The format's version and the vendor's part's length. */
    ts_read_string(&in);                 /* "aeabi" */
    ts_read_bytes(&in, 1 + LENGTH_SIZE); /* Tag_File and its length. */
    while (!in.failed) {
        uint64_t tag = ts_read_uleb(&in);
        if (tag == PROFILE)
            return (unsigned)ts_read_uleb(&in);
        /* Only Tag_conformance, which is odd and has a string, comes out of order. */
        if (tag == RAW_NAME || tag == NAME || (tag > PROFILE && tag % 2))
            ts_read_string(&in);
        else if (tag > PROFILE)
            break;
        else
            ts_read_uleb(&in);
    }
    return 0;
}

static bool is_for_microcontroller(const struct ts_elf *elf)
{
    return (elf->machine == EM_ARM && arm_profile(elf) == 'M') ||
           (elf->machine == EM_RISCV && elf->word_size == 4);
}

const struct ts_environment *ts_elf_environment(const struct ts_elf *elf)
{
    static const char *const of_kernel[] = {"__ksymtab_strings", ".gnu.linkonce.this_module",
                                            "__bug_table", NULL};
    static const char *const of_process[] = {".note.ABI-tag", ".dynamic", NULL};
    if (has_any_section(elf, of_kernel))
        return &ts_linux_kernel;
    return is_for_microcontroller(elf) && !has_any_section(elf, of_process) ? &ts_bare_metal
                                                                            : &ts_linux_process;
}
