/* tool_trace_step FILE COMMAND...
 *
 * Counts a one-thread program's instructions by single-stepping it, and writes each address and its
 * count to FILE. A rep instruction counts for each iteration, and once more if it goes on to find
 * that rcx is 0. One that faults does not count. It shares no code with the tracer. */
#include <glib.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/personality.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __x86_64__
static void *pc_of(pid_t child)
{
    return (void *)ptrace(PTRACE_PEEKUSER, child, offsetof(struct user_regs_struct, rip), NULL);
}

static void count(GHashTable *counts, void *pc)
{
    g_hash_table_insert(counts, pc, (void *)((size_t)g_hash_table_lookup(counts, pc) + 1));
}

/* After a step of a rep instruction with this rcx before it, which has now ended: whether a run
 * that tests rcx follows, as none does if it had no iterations or its condition failed. */
static bool tests_count_again(pid_t child, void *pc, unsigned long rcx)
{
    enum { REPEAT = 0xf3, REPEAT_NOT_EQUAL = 0xf2, ZERO_FLAG = 0x40 };
    unsigned long bytes = ptrace(PTRACE_PEEKTEXT, child, pc, NULL);
    unsigned prefix = bytes & 0xff, skipped = (bytes >> 12 & 0xf) == 4 ? 16 : 8;
    unsigned opcode = bytes >> skipped & 0xfe;
    bool compares = opcode == 0xa6 || opcode == 0xae,
         moves = opcode == 0xa4 || opcode == 0xaa || opcode == 0xac;
    bool equal =
        ptrace(PTRACE_PEEKUSER, child, offsetof(struct user_regs_struct, eflags), NULL) & ZERO_FLAG;
    return (prefix == REPEAT || prefix == REPEAT_NOT_EQUAL) && rcx &&
           (moves || (compares && equal == (prefix == REPEAT)));
}

static void print(void *pc, void *times, void *file)
{
    fprintf(file, "%zx %zu\n", (size_t)pc, (size_t)times);
}

static int step_to_the_end(pid_t child, GHashTable *counts)
{
    int status, signal = 0;
    for (void *pc = pc_of(child);;) {
        unsigned long rcx =
            ptrace(PTRACE_PEEKUSER, child, offsetof(struct user_regs_struct, rcx), NULL);
        ptrace(PTRACE_SINGLESTEP, child, NULL, (long)signal);
        waitpid(child, &status, 0);
        if (!WIFSTOPPED(status)) {
            if (WIFEXITED(status))
                count(counts, pc);
            return status;
        }
        siginfo_t info;
        ptrace(PTRACE_GETSIGINFO, child, NULL, &info);
        bool stepped =
            info.si_signo == SIGTRAP && (info.si_code == TRAP_TRACE || info.si_code == TRAP_BRKPT);
        bool entered_handler = info.si_signo == SIGTRAP && info.si_code == SIGTRAP;
        bool breakpoint = info.si_signo == SIGTRAP && info.si_code == SI_KERNEL;
        void *next = pc_of(child);
        if (stepped || breakpoint)
            count(counts, pc);
        if (stepped && next != pc && tests_count_again(child, pc, rcx))
            count(counts, pc);
        signal = stepped || entered_handler ? 0 : info.si_signo;
        pc = next;
    }
}

int main(int argument_count, char **arguments)
{
    if (argument_count < 3)
        return 2;
    pid_t child = fork();
    if (!child) {
        personality(ADDR_NO_RANDOMIZE);
        ptrace(PTRACE_TRACEME, 0, NULL, NULL);
        execv(arguments[2], arguments + 2);
        _exit(127);
    }
    waitpid(child, NULL, 0);
    g_autoptr(GHashTable) counts = g_hash_table_new(NULL, NULL);
    int status = step_to_the_end(child, counts);
    FILE *file = fopen(arguments[1], "w");
    if (!file)
        return 2;
    g_hash_table_foreach(counts, print, file);
    fclose(file);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
#else
int main(void)
{
    return 2;
}
#endif
