#include "core/isa/linkage.h"

#include "core/base/reader.h"

#include <elf.h>

unsigned ts_linkage_local_entry(const struct ts_linkage *linkage, uint8_t symbol_other)
{
    return linkage->local_entries ? PPC64_LOCAL_ENTRY_OFFSET(symbol_other) : 0;
}

/* A traceback table: a word of zeroes, a version of 0, and flags that say which fields follow. */
size_t ts_linkage_trailer_size(const struct ts_abi *abi, const uint8_t *bytes, size_t size)
{
    enum { HAS_OFFSET = 45, HAS_NAME = 38, HAS_ALLOCA = 37, LANGUAGE = 48, VERSION = 56 };
    enum { ASSEMBLY = 12 };
    struct ts_reader in = ts_reader_of(bytes, size, abi->big_endian);
    if (!abi->linkage.traceback_tables || ts_read(&in, 4))
        return 0;
    const uint8_t *fixed = ts_read_bytes(&in, 8);
    /* Compilers write the flags as bytes, and glibc's assembly as one number. */
    uint64_t flags = fixed ? ts_load(fixed, 8, abi->big_endian) : 0;
    if (fixed && flags >> LANGUAGE != ASSEMBLY)
        flags = ts_load(fixed, 8, true);
    if (flags >> VERSION)
        return 0;
    /* Without an offset, compilers write none of the fields, whatever the other flags say. */
    if (flags & TS_BIT(HAS_OFFSET)) {
        bool has_parameters = flags & TS_BITS(1, 15);
        ts_read_bytes(&in, has_parameters ? 8 : 4);
        ts_read_bytes(&in, flags & TS_BIT(HAS_NAME) ? ts_read(&in, 2) : 0);
        ts_read_bytes(&in, flags & TS_BIT(HAS_ALLOCA) ? 1 : 0);
        ts_read_bytes(&in, (size_t)(bytes - in.at) % 4);
    }
    return in.failed ? 0 : (size_t)(in.at - bytes);
}

/* addis r2, r12, HIGH (or lis r2, HIGH); addi r2, r2, LOW */
unsigned ts_linkage_global_entry_size(const struct ts_abi *abi, const uint8_t *bytes, size_t size)
{
    struct ts_instruction instruction;
    unsigned offset = 0;
    for (unsigned i = 0; i < 2 && ts_has_global_entries(abi); i++, offset += instruction.length) {
        const struct ts_op *op = instruction.ops;
        if (offset >= size ||
            !abi->decode(abi, bytes + offset, size - offset, (struct ts_place){0}, &instruction) ||
            instruction.op_count != 1 || op->kind != TS_OP_ADD ||
            op->target != abi->table_pointer || (op->a == abi->table_pointer) != (i == 1))
            return 0;
    }
    return offset;
}
