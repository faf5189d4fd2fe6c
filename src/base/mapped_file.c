#include "base/mapped_file.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The signal handler reads these with no lock, so they are reused and never freed. */
struct mapping {
    _Atomic(uint8_t *) start; /* NULL while it is free. */
    size_t size;
    struct mapping *next;
};

static _Atomic(struct mapping *) mappings;
static GMutex mappings_lock;
static struct sigaction earlier_action;
static size_t page_size;

static void fill_with_zeroes(int number, siginfo_t *info, void *context G_GNUC_UNUSED)
{
    for (struct mapping *mapping = mappings; mapping; mapping = mapping->next) {
        uint8_t *start = mapping->start;
        size_t offset = ((uintptr_t)info->si_addr - (uintptr_t)start) & ~(page_size - 1);
        if (start && info->si_code == BUS_ADRERR && offset < mapping->size &&
            mmap(start + offset, mapping->size - offset, PROT_READ,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
            return;
    }
    sigaction(number, &earlier_action, NULL);
    raise(number);
}

static struct mapping *watch(uint8_t *start, size_t size)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mappings_lock);
    struct sigaction action = {.sa_sigaction = fill_with_zeroes, .sa_flags = SA_SIGINFO}, earlier;
    page_size = (size_t)sysconf(_SC_PAGESIZE);
    sigaction(SIGBUS, &action, &earlier);
    if (earlier.sa_sigaction != fill_with_zeroes)
        earlier_action = earlier;

    struct mapping *mapping = mappings;
    while (mapping && mapping->start)
        mapping = mapping->next;
    if (!mapping) {
        mapping = g_new0(struct mapping, 1);
        mapping->next = mappings;
        mappings = mapping;
    }
    mapping->size = size;
    mapping->start = start;
    return mapping;
}

static void unmap(void *data)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mappings_lock);
    struct mapping *mapping = data;
    munmap(atomic_exchange(&mapping->start, NULL), mapping->size);
}

static bool check_regular(int result, const struct stat *status, const char *path, GError **error)
{
    if (result != 0)
        return ts_fail_errno(error, "%s", path);
    if (!S_ISREG(status->st_mode))
        return ts_fail(error, "%s: %s; name a regular file", path,
                       S_ISDIR(status->st_mode) ? "is a folder" : "is a pipe or a device");
    if ((uint64_t)status->st_size > SSIZE_MAX)
        return ts_fail(error, "%s: is too large for this machine's address space", path);
    return true;
}

GBytes *ts_map_descriptor(int descriptor, const char *path, GError **error)
{
    struct stat status;
    if (!check_regular(fstat(descriptor, &status), &status, path, error))
        return NULL;
    size_t size = (size_t)status.st_size;
    if (size == 0)
        return g_bytes_new_static("", 0);
    void *start = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (start == MAP_FAILED) {
        ts_set_errno_error(error, "%s: cannot map it", path);
        return NULL;
    }
    return g_bytes_new_with_free_func(start, size, unmap, watch(start, size));
}

GBytes *ts_map_file(const char *path, GError **error)
{
    struct stat status;
    if (!check_regular(stat(path, &status), &status, path, error))
        return NULL;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (descriptor < 0) {
        ts_set_errno_error(error, "%s", path);
        return NULL;
    }
    GBytes *bytes = ts_map_descriptor(descriptor, path, error);
    close(descriptor);
    return bytes;
}
