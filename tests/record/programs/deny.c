/* deny CALL[,CALL...] COMMAND...: runs a command under a seccomp filter, as a container would. The
 * calls are perf, ptrace and bpf. With "root" among them, it runs as nobody. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int deny(unsigned number)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int main(int count, char **arguments)
{
    enum { NOBODY = 65534 };
    if (count < 3 || (geteuid() && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) ||
        (strstr(arguments[1], "root") && (setgid(NOBODY) || setuid(NOBODY))) ||
        (strstr(arguments[1], "bpf") && deny(SYS_bpf)) ||
        (strstr(arguments[1], "perf") && deny(SYS_perf_event_open)) ||
        (strstr(arguments[1], "ptrace") && deny(SYS_ptrace)))
        return 2;
    execvp(arguments[2], arguments + 2);
    return 2;
}
