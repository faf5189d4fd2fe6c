/* tool_trace_step FILE COMMAND...
 *
 * Counts a one-thread program's instructions by single-stepping it, and writes each address and its
 * count to FILE. An instruction that repeats in place (rep movs) counts once, and one that faults
 * does not count. It shares no code with the tracer. */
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

static void print(void *pc, void *times, void *file)
{
    fprintf(file, "%zx %zu\n", (size_t)pc, (size_t)times);
}

static int step_to_the_end(pid_t child, GHashTable *counts)
{
    int status, signal = 0;
    for (void *pc = pc_of(child);;) {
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
        if ((stepped || breakpoint) && next != pc)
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
