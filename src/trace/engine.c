#include "trace/engine.h"

#include "base/mapped_file.h"
#include "core/image/elf.h"

#include <sys/resource.h>

enum { MEBIBYTE = 1 << 20, CONTEXT_BYTES = sizeof(struct ts_entry) };

ts_trace_engine *ts_trace_choose_engine(struct ts_trace_request *request, GError **error)
{
    /* What we cannot read as ELF, the kernel may still run: a script, or an execute-only file. */
    g_autoptr(GBytes) bytes = ts_map_file(request->path, NULL);
    struct ts_elf elf;
    request->abi = ts_abi_native();
    if (bytes && ts_elf_open(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), &elf))
        request->abi = ts_abi_for_elf(elf.machine, elf.word_size, elf.big_endian);
    if (!request->abi) {
        (void)ts_fail(error,
                      "%s is for an instruction set that cannot be traced; "
                      "x86, ARM, AArch64, PowerPC and 64-bit RISC-V can",
                      request->path);
        return NULL;
    }
#ifdef __x86_64__
    if (request->abi == ts_abi_native() && !request->qemu)
        return ts_trace_x86;
#endif
    return ts_trace_qemu;
}

unsigned ts_trace_space_divisor(void)
{
    struct rlimit limit;
    bool tight = !getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur / MEBIBYTE < 32 << 10;
    return tight || sizeof(void *) < 8 ? 8 : 1;
}

struct ts_ledger_limits ts_trace_limits(uint32_t max_contexts, uint32_t max_depth)
{
    /* Each context may have one more under it, which says that the budget ran out. */
    uint32_t contexts = 2 * max_contexts, divisor = ts_trace_space_divisor();
    return (struct ts_ledger_limits){
        .size = 256 * MEBIBYTE / divisor + contexts * CONTEXT_BYTES,
        .tally_size = 64 * MEBIBYTE / divisor + contexts * sizeof(uint64_t),
        .max_contexts = max_contexts,
        .max_depth = max_depth,
    };
}
