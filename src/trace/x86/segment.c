#include "trace/x86/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

bool ts_segment_init(struct ts_shared_segment *segment, size_t size, GError **error)
{
    *segment = (struct ts_shared_segment){.size = ts_whole_pages(size)};
    segment->id = shmget(IPC_PRIVATE, segment->size, SHM_NORESERVE | S_IRWXU);
    void *local = segment->id < 0 ? MAP_FAILED : shmat(segment->id, NULL, 0);
    if (local == MAP_FAILED)
        ts_set_errno_error(error,
                           "cannot reserve %zu MB of shared memory "
                           "(see ulimit -v, and kernel.shmmax, shmall and shmmni)",
                           size >> 20);
    if (segment->id >= 0)
        shmctl(segment->id, IPC_RMID, NULL); /* Linux still lets others attach it. */
    segment->local = local;
    return local != MAP_FAILED;
}

void ts_segment_deinit(struct ts_shared_segment *segment)
{
    munmap(segment->local, segment->size);
}

bool ts_shares_our_segments(pid_t tid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/ns/ipc", tid);
    struct stat ours, theirs;
    return stat("/proc/self/ns/ipc", &ours) || stat(path, &theirs) || ours.st_ino == theirs.st_ino;
}

void ts_copy_used_pages(uint8_t *to, const uint8_t *from, size_t size)
{
    size_t page = ts_whole_pages(1);
    g_autofree uint8_t *used = g_malloc(size / page);
    bool known = !mincore((void *)from, size, used);
    for (size_t i = 0; i < size / page; i++)
        if (!known || used[i] & 1)
            memcpy(to + i * page, from + i * page, page);
}

/* The seal shows that it is a memfd, and keeps the program from taking pages from under us. */
bool ts_segment_move(struct ts_shared_segment *segment, const char *path)
{
    int descriptor = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (descriptor < 0)
        return false;
    void *moved = MAP_FAILED;
    if (!fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK) &&
        !ftruncate(descriptor, (off_t)segment->size))
        moved = mmap(NULL, segment->size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    if (moved == MAP_FAILED)
        return false;
    ts_copy_used_pages(moved, segment->local, segment->size);
    segment->id = -1;
    return mremap(moved, segment->size, segment->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                  segment->local) != MAP_FAILED;
}
