#include "core/image/elf_symbol.h"

#include "core/base/reader.h"

#include <elf.h>

struct ts_elf_symbol ts_elf_symbol(const struct ts_abi *abi, const struct ts_symbol_table *table,
                                   size_t index)
{
    bool wide = abi->word_size == 8;
    size_t size = wide ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
    struct ts_reader in = ts_reader_of(table->entries + index * size, size, abi->big_endian);
    uint64_t name = ts_read(&in, 4);
    struct ts_elf_symbol symbol = {.name = name < table->strings_size ? table->strings + name : ""};
    if (!wide) {
        symbol.value = ts_read(&in, 4);
        symbol.size = ts_read(&in, 4);
    }
    uint8_t info = ts_read(&in, 1);
    symbol.type = ELF64_ST_TYPE(info);
    symbol.binding = ELF64_ST_BIND(info);
    symbol.other = ts_read(&in, 1);
    symbol.section = ts_read(&in, 2);
    if (wide) {
        symbol.value = ts_read(&in, 8);
        symbol.size = ts_read(&in, 8);
    }
    return symbol;
}
