#include "process/tasks.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The short path /proc/TID would give some figures for the whole process. */
static int open_task_file(pid_t tid, const char *name)
{
    char path[96];
    g_snprintf(path, sizeof path, "/proc/%d/task/%d/%s", tid, tid, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

char *ts_task_file(pid_t tid, const char *name)
{
    int file = open_task_file(tid, name);
    if (file < 0)
        return NULL;
    GString *text = g_string_new(NULL);
    char block[4096];
    ssize_t count;
    while ((count = read(file, block, sizeof block)) > 0)
        g_string_append_len(text, block, count);
    int cause = errno;
    close(file);
    errno = cause;
    return g_string_free(text, count < 0);
}

/* What follows "\nKEY:\t", or "". A thread's name cannot hold a newline: the kernel escapes it. */
static const char *field(const char *text, const char *key)
{
    char pattern[40];
    int length = g_snprintf(pattern, sizeof pattern, "\n%s:\t", key);
    const char *found = strstr(text, pattern);
    return found ? found + length : "";
}

static uint64_t number(const char *text, const char *key, int base)
{
    return strtoull(field(text, key), NULL, base);
}

/* The line has an id for each nested namespace, the innermost last. */
static pid_t innermost(const char *text, const char *key, pid_t id)
{
    char *end;
    for (const char *at = field(text, key); g_ascii_isdigit(*at); at = end + (*end == '\t'))
        id = (pid_t)strtol(at, &end, 10);
    return id;
}

bool ts_task_status(pid_t tid, struct ts_task_status *out)
{
    g_autofree char *text = ts_task_file(tid, "status");
    if (!text)
        return false;
    *out = (struct ts_task_status){
        .state = *field(text, "State"),
        .pid = number(text, "Tgid", 10),
        .parent = number(text, "PPid", 10),
        .tracer = number(text, "TracerPid", 10),
        .inner_tid = innermost(text, "NSpid", tid),
        .user = number(text, "Uid", 10),
        .pending = number(text, "SigPnd", 16) | number(text, "ShdPnd", 16),
        .blocked = number(text, "SigBlk", 16),
        .ignored = number(text, "SigIgn", 16),
        .caught = number(text, "SigCgt", 16),
        .pending_here = number(text, "SigPnd", 16),
        .sleeps = number(text, "voluntary_ctxt_switches", 10),
        .preemptions = number(text, "nonvoluntary_ctxt_switches", 10),
        .filters = MAX(number(text, "Seccomp_filters", 10), number(text, "Seccomp", 10) != 0),
    };
    out->inner_pid = innermost(text, "NStgid", out->pid);
    sscanf(text, "Name:%*1[\t]%63[^\n]", out->name);
    return true;
}

static GArray *list_ids(const char *path)
{
    g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
    if (!folder)
        return NULL;
    GArray *ids = g_array_new(false, false, sizeof(pid_t));
    for (const char *name; (name = g_dir_read_name(folder));) {
        pid_t id = (pid_t)strtol(name, NULL, 10);
        if (id)
            g_array_append_val(ids, id);
    }
    return ids;
}

GArray *ts_task_list(pid_t pid, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/task", pid);
    GArray *threads = list_ids(path);
    if (!threads)
        (void)ts_fail(error, "there is no process %d", pid);
    return threads;
}

GArray *ts_process_list(void)
{
    return list_ids("/proc") ?: g_array_new(false, false, sizeof(pid_t));
}

const struct ts_abi *ts_task_abi(pid_t pid)
{
    int file = open_task_file(pid, "exe");
    if (file < 0 && errno == ENOENT)
        file = open_task_file(ts_task_living(pid), "exe");
    if (file < 0)
        return NULL;
    Elf32_Ehdr header; /* The fields that are read lie alike in both classes. */
    bool whole = read(file, &header, sizeof header) == sizeof header;
    close(file);
    if (!whole)
        return NULL;
    return ts_abi_for_elf(header.e_machine, header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4,
                          header.e_ident[EI_DATA] == ELFDATA2MSB);
}

/* The file holds "running", "-1 SP PC" or "NUMBER ARGUMENT... SP PC". */
bool ts_task_wait(pid_t tid, struct ts_task_wait *out)
{
    g_autofree char *text = ts_task_file(tid, "syscall");
    if (!text || text[0] == 'r')
        return false;
    char *at;
    *out = (struct ts_task_wait){.system_call = strtoll(text, &at, 10)};
    for (size_t i = 0; out->system_call >= 0 && i < G_N_ELEMENTS(out->arguments); i++)
        out->arguments[i] = strtoull(at, &at, 16);
    out->sp = strtoull(at, &at, 16);
    out->pc = strtoull(at, &at, 16);
    return out->pc != 0;
}

/* Fields of /proc/PID/stat, as proc(5) numbers them. */
enum { NAME = 2, PARENT = 4, FLAGS = 9, MINOR_FAULTS, MAJOR_FAULTS = 12, USER_TIME = 14 };
enum { KERNEL_TIME = 15, START_STACK = 28 };

static bool parse_stat(const char *text, struct ts_task_stat *out)
{
    enum { PF_EXITING = 0x4, PF_KTHREAD = 0x200000 };
    uint64_t fields[START_STACK + 1] = {0};
    const char *at = text ? strrchr(text, ')') : NULL;
    char state = at && at[1] ? at[2] : 0;
    for (int i = NAME + 1; at && i <= START_STACK && (at = strchr(at + 1, ' ')); i++)
        fields[i] = strtoull(at, NULL, 10);
    uint64_t tick_ns = 1000000000 / (uint64_t)sysconf(_SC_CLK_TCK);
    *out = (struct ts_task_stat){.state = state,
                                 .parent = (pid_t)fields[PARENT],
                                 .is_ending = fields[FLAGS] & PF_EXITING,
                                 .is_kernel = fields[FLAGS] & PF_KTHREAD,
                                 .faults = fields[MINOR_FAULTS] + fields[MAJOR_FAULTS],
                                 .user_ns = fields[USER_TIME] * tick_ns,
                                 .kernel_ns = fields[KERNEL_TIME] * tick_ns,
                                 .first_sp = fields[START_STACK]};
    return at;
}

bool ts_process_stat(pid_t pid, struct ts_task_stat *out)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/stat", pid), *text = NULL;
    g_file_get_contents(path, &text, NULL, NULL);
    return parse_stat(text, out);
}

bool ts_thread_stat(pid_t tid, struct ts_task_stat *out)
{
    g_autofree char *text = ts_task_file(tid, "stat");
    return parse_stat(text, out);
}

/* 0 if there is none. */
static pid_t first_living_thread(pid_t pid)
{
    struct ts_task_stat stat;
    if (ts_thread_stat(pid, &stat) && !stat.is_ending)
        return pid;
    g_autoptr(GArray) threads = ts_task_list(pid, NULL);
    for (guint i = 0; threads && i < threads->len; i++)
        if (ts_thread_stat(g_array_index(threads, pid_t, i), &stat) && !stat.is_ending)
            return g_array_index(threads, pid_t, i);
    return 0;
}

pid_t ts_task_living(pid_t pid)
{
    return first_living_thread(pid) ?: pid;
}

bool ts_process_lives(pid_t pid)
{
    return first_living_thread(pid);
}

bool ts_task_schedule(pid_t tid, struct ts_task_schedule *out)
{
    g_autofree char *text = ts_task_file(tid, "schedstat");
    *out = (struct ts_task_schedule){0};
    if (text)
        sscanf(text, "%" SCNu64 " %" SCNu64 " %" SCNu64, &out->cpu_ns, &out->runnable_ns,
               &out->runs);
    if (out->runs)
        return true;
    struct ts_task_stat stat;
    struct ts_task_status status;
    if (!ts_thread_stat(tid, &stat) || !ts_task_status(tid, &status))
        return false;
    out->cpu_ns = stat.user_ns + stat.kernel_ns;
    out->runs = status.sleeps + status.preemptions;
    return true;
}

bool ts_task_runs(pid_t tid, uint64_t *out)
{
    struct ts_task_schedule schedule;
    bool known = ts_task_schedule(tid, &schedule);
    *out = schedule.runs;
    return known;
}

uint64_t ts_task_first_sp(pid_t pid)
{
    struct ts_task_stat stat;
    ts_thread_stat(pid, &stat);
    return stat.first_sp;
}

uint64_t ts_task_control_block(pid_t tid)
{
    void *head = NULL;
    size_t size;
    syscall(SYS_get_robust_list, tid, &head, &size);
    return (uintptr_t)head;
}
