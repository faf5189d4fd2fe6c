#include "process/sleeper.h"

#include "process/bpf_object.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <unistd.h>

extern const struct ts_bpf_image ts_sleeper_image;

void ts_sleeper_reader_deinit(struct ts_sleeper_reader *reader)
{
    g_clear_pointer(&reader->object, bpf_object__close);
}

void ts_sleeper_pc_and_sp(const struct ts_abi *abi, const struct ts_task_wait *wait,
                          struct ts_registers *out)
{
    ts_registers_init(out, abi);
    out->pc = ts_place_of_pointer(abi, wait->pc).address;
    out->values[abi->sp] = wait->sp;
    out->known = TS_BIT(abi->sp);
}

static bool read_words(const struct bpf_object *object, pid_t tid, uint64_t *words, size_t size)
{
    union bpf_iter_link_info which = {.task.tid = (uint32_t)tid};
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &which, .iter_info_len = sizeof which);
    int program = bpf_program__fd(bpf_object__next_program(object, NULL));
    int link = bpf_link_create(program, 0, BPF_TRACE_ITER, &options);
    if (link < 0)
        return false;
    int iterator = bpf_iter_create(link);
    close(link);
    if (iterator < 0)
        return false;
    bool whole = read(iterator, words, size) == (ssize_t)size;
    close(iterator);
    return whole;
}

/* Before Linux 6.1 an iterator starts at the first thread of all, whose pc and sp differ. */
bool ts_sleeper_complete(struct ts_sleeper_reader *reader, pid_t tid,
                         struct ts_registers *registers)
{
    if (!reader->tried) {
        reader->tried = true;
        reader->object = ts_bpf_open(&ts_sleeper_image, NULL);
        if (reader->object && !ts_bpf_load(reader->object, NULL))
            ts_sleeper_reader_deinit(reader);
    }
    uint64_t words[TS_BPF_REGISTERS];
    struct ts_registers all;
    if (!reader->object || !read_words(reader->object, tid, words, sizeof words))
        return false;
    const struct ts_abi *abi = ts_bpf_registers(words, &all);
    if (!abi || all.pc != registers->pc || all.values[abi->sp] != registers->values[abi->sp])
        return false;
    *registers = all;
    return true;
}
