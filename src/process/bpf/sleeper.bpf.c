/* An iterator over one thread, which gives the registers that it had on entering the kernel. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "process/bpf/registers.h"

char licence[] SEC("license") = "Dual MIT/GPL";

/* The first members of the kernel's structures, which are part of its interface to iterators. */
struct iteration {
    struct {
        struct seq_file *file;
    } * meta;
    struct task_struct *task;
};

SEC("iter/task")
int give_registers(struct iteration *iteration)
{
    __u64 words[TS_BPF_REGISTERS] = {0};
    struct task_struct *task = iteration->task;
    if (task && !bpf_probe_read_kernel(words, TS_BPF_USED_REGISTERS * sizeof *words,
                                       (const void *)bpf_task_pt_regs(task)))
        bpf_seq_write(iteration->meta->file, words, sizeof words);
    return 0;
}
