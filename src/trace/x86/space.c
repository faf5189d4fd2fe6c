#include "trace/x86/space.h"

#include "process/tasks.h"

#include <asm/hwcap2.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum {
    MEBIBYTE = 1 << 20,
    CODE_SIZE = 640 * MEBIBYTE, /* Small enough for libraries below it to be in reach of rip. */
    RUNTIME_SIZE = 64 << 10,
    LINKS_SIZE = 128 * MEBIBYTE,
    PAGE = 4096,
    BANK_OFFSET = TS_RUNTIME_STACK_SIZE + 512 + 32,
};
_Static_assert(sizeof(struct ts_runtime_thread) <= 512, "the thread ends before its first bank");

extern const struct ts_routines ts_runtime_image;

static const uint16_t watched_system_calls[] = {
    SYS_rt_sigreturn, SYS_mmap,   SYS_mprotect,     SYS_pkey_mprotect, SYS_munmap,
    SYS_mremap,       SYS_rseq,   SYS_arch_prctl,   SYS_clone,         SYS_clone3,
    SYS_open,         SYS_openat, SYS_rt_sigaction, SYS_execve,        SYS_execveat,
};

static size_t whole_pages(size_t size)
{
    return (size + PAGE - 1) & -(size_t)PAGE;
}

static bool segment_init(struct ts_segment_pair *segment, size_t size, GError **error)
{
    *segment = (struct ts_segment_pair){.size = whole_pages(size)};
    segment->id = shmget(IPC_PRIVATE, segment->size, SHM_NORESERVE | S_IRWXU);
    void *local = segment->id < 0 ? MAP_FAILED : shmat(segment->id, NULL, 0);
    if (local == MAP_FAILED)
        ts_set_errno_error(error,
                           "cannot reserve %zu MB of shared memory "
                           "(see ulimit -v, and kernel.shmmax, shmall and shmmni)",
                           size / MEBIBYTE);
    if (segment->id >= 0)
        shmctl(segment->id, IPC_RMID, NULL); /* Linux still lets others attach it. */
    segment->local = local;
    return local != MAP_FAILED;
}

static void destroy_area(void *pointer)
{
    struct ts_area *area = pointer;
    shmdt(area->segment.local);
    g_free(area);
}

static GArray *array_from_one(size_t item_size)
{
    return g_array_set_size(g_array_new(false, true, item_size), 1);
}

static void place_runtime(struct ts_x86_space *space)
{
    memcpy(space->region.local + space->code_size, &ts_runtime_image, ts_runtime_image.size);
    uint32_t positions[sizeof space->routines / sizeof(uint32_t)];
    memcpy(positions, &ts_runtime_image, sizeof positions);
    for (size_t i = 0; i < G_N_ELEMENTS(positions); i++)
        positions[i] += space->code_size;
    memcpy(&space->routines, positions, sizeof positions);
}

struct ts_x86_space *ts_space_create(const struct ts_trace_request *request, pid_t pid,
                                     const struct ts_x86_space *parent, GError **error)
{
    uint32_t code_size = CODE_SIZE / ts_trace_space_divisor();
    uint32_t links_size = LINKS_SIZE / ts_trace_space_divisor();
    struct ts_segment_pair region;
    if (!segment_init(&region, (size_t)code_size + RUNTIME_SIZE + links_size + request->limits.size,
                      error))
        return NULL;
    struct ts_task_status status = {0};
    struct ts_x86_space *space = g_new(struct ts_x86_space, 1);
    *space = (struct ts_x86_space){
        .request = request,
        .pid = pid,
        .name = g_strdup(parent                         ? parent->name
                         : ts_task_status(pid, &status) ? status.name
                                                        : "the program"),
        .region = region,
        .assembler = {.code = region.local, .at = JUMP_SIZE}, /* No position is 0. */
        .code_size = code_size,
        .links_used = sizeof(struct ts_runtime_process),
        .links_size = links_size,
        .process = (void *)(region.local + code_size + RUNTIME_SIZE),
        .ledger = (void *)(region.local + code_size + RUNTIME_SIZE + links_size),
        .areas = g_ptr_array_new_with_free_func(destroy_area),
        .idle_areas = g_ptr_array_new(),
        .modules = g_ptr_array_new_with_free_func(ts_code_module_destroy),
        .nowhere = {.mapping.path = "", .blocks = g_array_new(false, false, sizeof(uint32_t))},
        .blocks = array_from_one(sizeof(struct ts_block)),
        .marks = array_from_one(sizeof(struct ts_mark)),
        .sites = array_from_one(sizeof(struct ts_x86_site)),
        .indirect_sites = g_array_new(false, false, sizeof(uint32_t)),
        .tables = g_array_new(false, false, sizeof(uint32_t)),
        .blocks_by_address = g_hash_table_new(NULL, NULL),
        .doors = g_hash_table_new(NULL, NULL),
        .partial_blocks = g_hash_table_new(NULL, NULL),
        .entries = g_hash_table_new(NULL, NULL),
        .waiting_calls = g_hash_table_new(NULL, NULL),
        .stack_copiers = g_hash_table_new(NULL, NULL),
        .stack_switchers = g_hash_table_new(NULL, NULL),
    };
    place_runtime(space);
    ts_totals_init(&space->totals, space->ledger, &request->limits);
    if (parent) {
        ts_ledger_copy(space->ledger, parent->ledger, &request->limits);
        space->process->calls = parent->process->calls;
        memcpy(space->process->trap_action, parent->process->trap_action,
               sizeof space->process->trap_action);
    } else {
        if (status.ignored & ts_signal_bit(SIGTRAP))
            space->process->trap_action[0] = (uintptr_t)SIG_IGN;
        ts_ledger_init(space->ledger, &request->limits);
    }
    return space;
}

void ts_space_drop_translations(struct ts_x86_space *space)
{
    GHashTable *tables[] = {space->blocks_by_address, space->doors,         space->partial_blocks,
                            space->entries,           space->waiting_calls, space->stack_switchers,
                            space->stack_copiers};
    GArray *arrays[] = {space->blocks,         space->marks,  space->sites,
                        space->indirect_sites, space->tables, space->nowhere.blocks};
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        g_hash_table_unref(tables[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        g_array_unref(arrays[i]);
    g_ptr_array_unref(space->modules);
    g_ptr_array_unref(space->idle_areas);
    g_ptr_array_unref(space->areas);
    madvise(space->region.local, (uint8_t *)space->ledger - space->region.local, MADV_REMOVE);
}

void ts_space_destroy(struct ts_x86_space *space)
{
    ts_totals_deinit(&space->totals);
    shmdt(space->region.local);
    g_clear_error(&space->error);
    g_free(space->name);
    g_free(space);
}

static struct ts_watched_range remote_range(const struct ts_segment_pair *segment)
{
    return (struct ts_watched_range){segment->remote, segment->remote + segment->size};
}

void ts_space_attached(struct ts_x86_space *space)
{
    struct ts_x86_emitter *a = &space->assembler;
    a->origin = (uint32_t)space->region.remote;
    for (uint32_t at = space->routines.relocations; at < space->routines.relocations_end; at += 4) {
        uint8_t *place = a->code + space->code_size + ts_load(a->code + at, 4, false);
        uint32_t distance = ts_load(place, 4, false) - (a->origin + space->code_size);
        memcpy(place, &distance, sizeof distance);
    }
    struct ts_runtime_process *process = space->process;
    process->ledger = (void *)ts_remote(&space->region, space->ledger);
    process->own = remote_range(&space->region);
    process->can_write_gs = getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE;
    process->starts_paused = space->request->paused;
}

struct ts_area *ts_space_take_area(struct ts_x86_space *space, GError **error)
{
    if (space->idle_areas->len)
        return g_ptr_array_steal_index(space->idle_areas, space->idle_areas->len - 1);
    size_t bank_size = whole_pages(sizeof(struct ts_bank) + space->request->limits.tally_size);
    struct ts_segment_pair segment;
    if (!segment_init(&segment, BANK_OFFSET + 2 * bank_size, error))
        return NULL;
    struct ts_area *area = g_new(struct ts_area, 1);
    *area = (struct ts_area){
        .segment = segment,
        .thread = (void *)(segment.local + TS_RUNTIME_STACK_SIZE),
        .kept = (void *)(segment.local + BANK_OFFSET),
        .discarded = (void *)(segment.local + BANK_OFFSET + bank_size),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(watched_system_calls); i++) {
        uint8_t low_byte = watched_system_calls[i];
        area->kept->system_calls[low_byte] = area->discarded->system_calls[low_byte] = true;
    }
    g_ptr_array_add(space->areas, area);
    return area;
}

void ts_area_attached(const struct ts_x86_space *space, struct ts_area *area)
{
    struct ts_runtime_thread *thread = area->thread;
    thread->process = (void *)ts_remote(&space->region, space->process);
    thread->own = remote_range(&area->segment);
    thread->model.kept = (void *)ts_remote(&area->segment, &area->kept->tally);
    thread->model.discarded = (void *)ts_remote(&area->segment, &area->discarded->tally);
    if (!thread->model.tally)
        thread->model.tally = thread->model.kept;
    area->kept->thread = area->discarded->thread = (void *)ts_remote(&area->segment, thread);
}

struct ts_bank *ts_area_bank(const struct ts_area *area, uint64_t address)
{
    return address < ts_remote(&area->segment, area->discarded) ? area->kept : area->discarded;
}

void ts_area_inherit(struct ts_area *area, const struct ts_area *parent)
{
    const struct ts_bank *old = ts_area_bank(parent, (uintptr_t)parent->thread->model.tally);
    struct ts_bank *bank = old == parent->kept ? area->kept : area->discarded;
    area->thread->model = parent->thread->model;
    bank->rseq = old->rseq;
    ts_tally_inherit(&bank->tally, &old->tally);
}
