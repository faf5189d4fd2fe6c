/* Shuts itself in, as man and ssh-agent do, and then runs code that it has not run before. */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noinline)) void inside(void)
{
    __asm__ volatile("");
}

static int kill_for(unsigned first, unsigned second)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, first, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, second, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int main(int count, char **arguments)
{
    const char *how = count > 1 ? arguments[1] : "";
    if ((!strcmp(how, "filter") && kill_for(SYS_shmat, SYS_madvise)) ||
        (!strcmp(how, "violate") && kill_for(SYS_getppid, SYS_getppid)) ||
        (!strcmp(how, "strict") && prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)) ||
        (!strcmp(how, "namespace") && unshare(CLONE_NEWIPC) &&
         unshare(CLONE_NEWUSER | CLONE_NEWIPC)))
        return 2;
    inside();
    if (!*how)
        return 0;
    if (!strcmp(how, "violate"))
        return getppid();
    if (!fork())
        return execl(arguments[0], arguments[0], NULL);
    int status;
    return wait(&status) < 0 || status;
}
