#include "process/bpf_object.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <elf.h>
#include <sys/resource.h>

struct bpf_object *ts_bpf_open(const struct ts_bpf_image *image, GError **error)
{
    if (!image->size) {
        (void)ts_fail(error, "BPF is used only on x86-64 and arm64");
        return NULL;
    }
    if (!g_getenv("TRUESTACK_BPF_LOG"))
        libbpf_set_print(NULL);
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "truestack");
    struct bpf_object *object = bpf_object__open_mem(image->bytes, image->size, &options);
    if (!object)
        ts_set_errno_error(error, "libbpf cannot read the BPF program");
    return object;
}

bool ts_bpf_load(struct bpf_object *object, GError **error)
{
    struct rlimit lockable; /* libbpf may raise it, and a command would inherit that. */
    getrlimit(RLIMIT_MEMLOCK, &lockable);
    int cause = -bpf_object__load(object);
    setrlimit(RLIMIT_MEMLOCK, &lockable);
    if (!cause)
        return true;
    if (cause == EPERM)
        return ts_fail(error, TS_BPF_NEEDS_PRIVILEGE);
    if (cause == ENOSYS)
        return ts_fail(error, "this kernel has no BPF (CONFIG_BPF_SYSCALL)");
    return ts_fail(error,
                   "the kernel refused the BPF program, which needs Linux 5.18 (%s; set "
                   "TRUESTACK_BPF_LOG=1 to see why)",
                   g_strerror(cause));
}

/* For each word of a 32-bit program's NT_PRSTATUS, the word of struct pt_regs that holds it. */
#ifdef __x86_64__
static const uint16_t NARROW_MACHINE = EM_386;
static const uint8_t narrow_words[] = {5, 11, 12, 13, 14, 4, 10, 0, 0, 0, 0, 15, 16, 17, 18, 19};
#else
static const uint16_t NARROW_MACHINE = EM_ARM;
static const uint8_t narrow_words[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 32, 33};
#endif

/* A 64-bit program's struct pt_regs starts as its NT_PRSTATUS does. */
const struct ts_abi *ts_bpf_registers(const uint64_t words[TS_BPF_REGISTERS],
                                      struct ts_registers *out)
{
    const struct ts_abi *abi = ts_abi_native();
    if (!ts_bpf_is_narrow(words[TS_BPF_STATUS])) {
        ts_registers_load(out, abi, &abi->core, words, TS_BPF_USED_REGISTERS * sizeof *words);
        return abi;
    }
    uint32_t narrow[G_N_ELEMENTS(narrow_words)];
    for (size_t i = 0; i < G_N_ELEMENTS(narrow); i++)
        narrow[i] = (uint32_t)words[narrow_words[i]];
    abi = ts_abi_for_elf(NARROW_MACHINE, sizeof *narrow, false);
    if (abi)
        ts_registers_load(out, abi, &abi->core, narrow, sizeof narrow);
    return abi;
}
