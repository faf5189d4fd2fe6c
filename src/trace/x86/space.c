#include "trace/x86/space.h"

#include "process/tasks.h"

#include <asm/hwcap2.h>
#include <linux/capability.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <sys/syscall.h>

#include <unistd.h>

enum {
    MEBIBYTE = 1 << 20,
    CODE_SIZE = 640 * MEBIBYTE, /* Small enough for libraries below it to be in reach of rip. */
    RUNTIME_SIZE = 64 << 10,
    LINKS_SIZE = 128 * MEBIBYTE,

};
_Static_assert(sizeof(struct ts_runtime_thread) <= 512, "the thread ends before its first bank");

extern const struct ts_routines ts_runtime_image;

static const uint16_t watched_system_calls[] = {
    SYS_rt_sigreturn, SYS_mmap,       SYS_mprotect, SYS_pkey_mprotect, SYS_munmap,  SYS_mremap,
    SYS_rseq,         SYS_arch_prctl, SYS_clone,    SYS_clone3,        SYS_open,    SYS_openat,
    SYS_rt_sigaction, SYS_execve,     SYS_execveat, SYS_prctl,         SYS_seccomp,
};

static void destroy_area(void *pointer)
{
    struct ts_area *area = pointer;
    ts_segment_deinit(&area->segment);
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

static void destroy_module(void *pointer)
{
    struct ts_code_module *module = pointer;
    g_array_unref(module->blocks);
    g_array_unref(module->critical_sections);
    g_free(module->mapping.path);
    g_free(module);
}

static void *copy_module(const void *original, void *unused G_GNUC_UNUSED)
{
    struct ts_code_module *module = g_memdup2(original, sizeof *module);
    module->blocks = g_array_copy(module->blocks);
    module->critical_sections = g_array_copy(module->critical_sections);
    module->mapping.path = g_strdup(module->mapping.path);
    return module;
}

static void insert_pair(void *key, void *value, void *table)
{
    g_hash_table_insert(table, key, value);
}

#define ARRAYS_OF(space)                                                                           \
    {                                                                                              \
        &(space)->blocks, &(space)->marks, &(space)->sites, &(space)->indirect_sites,              \
            &(space)->tables, &(space)->repeats, &(space)->links, &(space)->link_buckets,          \
            &(space)->watched, &(space)->nowhere.blocks                                            \
    }
#define TABLES_OF(space)                                                                           \
    {                                                                                              \
        &(space)->blocks_by_address, &(space)->redirects, &(space)->partial_blocks,                \
            &(space)->entries, &(space)->waiting_calls, &(space)->stack_switchers,                 \
            &(space)->stack_copiers                                                                \
    }

static void use_region(struct ts_x86_space *space, struct ts_shared_segment region)
{
    static uint64_t serial;
    space->serial = ++serial;
    space->region = region;
    space->assembler.code = region.local;
    space->process = (void *)(region.local + space->code_size + RUNTIME_SIZE);
    space->table = (void *)((char *)space->process + space->links_size);
    space->areas = g_ptr_array_new_with_free_func(destroy_area);
    space->idle_areas = g_ptr_array_new();
    place_runtime(space);
}

/* It takes the strings. */
static void name_process(struct ts_x86_space *space, pid_t pid, char *name, char *command)
{
    space->pid = pid;
    space->name = name;
    space->command = command;
    ts_process_counts_init(&space->counts, (struct ts_counted_process){pid, name, command},
                           &space->code, space->table);
}

static char *command_of(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/cmdline", pid);
    char *text = NULL;
    size_t size = 0;
    g_file_get_contents(path, &text, &size, NULL);
    for (size_t i = 0; i + 1 < size; i++)
        if (!text[i])
            text[i] = ' ';
    return text;
}

void ts_space_begin_run(struct ts_x86_space *space, pid_t pid)
{
    struct ts_task_status status = {.name = "the program"};
    ts_task_status(pid, &status);
    name_process(space, pid, g_strdup(status.name), command_of(pid));
    memset(space->process->trap_action, 0, sizeof space->process->trap_action);
    if (status.ignored & ts_signal_bit(SIGTRAP))
        space->process->trap_action[0] = (uintptr_t)SIG_IGN;
    space->process->seems_undumpable = false;
}

void ts_space_begin_child(struct ts_x86_space *space, const struct ts_x86_space *parent, pid_t pid)
{
    name_process(space, pid, g_strdup(parent->name), g_strdup(parent->command));
    memcpy(space->process, parent->process, offsetof(struct ts_runtime_process, watched_count));
}

struct ts_x86_space *ts_space_create(const struct ts_trace_request *request, pid_t pid,
                                     GError **error)
{
    uint32_t code_size = CODE_SIZE / ts_trace_space_divisor();
    uint32_t links_size = LINKS_SIZE / ts_trace_space_divisor();
    struct ts_shared_segment region;
    if (!ts_segment_init(&region,
                         (size_t)code_size + RUNTIME_SIZE + links_size +
                             ts_arc_table_size(&request->layout),
                         error))
        return NULL;
    struct ts_x86_space *space = g_new(struct ts_x86_space, 1);
    *space = (struct ts_x86_space){
        .request = request,
        .assembler.at = JUMP_SIZE, /* No position is 0. */
        .code_size = code_size,
        .links_size = links_size,
        .simulator_size =
            ts_simulates(request) ? ts_whole_pages(ts_simulator_size(&request->caches)) : 0,
        .modules = g_ptr_array_new_with_free_func(destroy_module),
        .nowhere = {.mapping.path = "", .blocks = g_array_new(false, false, sizeof(uint32_t))},
        .blocks = array_from_one(sizeof(struct ts_block)),
        .marks = array_from_one(sizeof(struct ts_x86_mark)),
        .sites = array_from_one(sizeof(struct ts_x86_site)),
        .indirect_sites = g_array_new(false, false, sizeof(uint32_t)),
        .tables = g_array_new(false, false, sizeof(uint32_t)),
        .repeats = g_array_new(false, false, sizeof(struct ts_x86_repeat)),
        .links = array_from_one(sizeof(struct ts_link_record)),
        .link_buckets = g_array_set_size(array_from_one(sizeof(uint32_t)), TS_LINK_BUCKETS),
        .watched = g_array_new(false, true, sizeof(struct ts_watched_range)),
    };
    GHashTable **tables[] = TABLES_OF(space);
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        *tables[i] = g_hash_table_new(NULL, NULL);
    ts_code_table_init(&space->code, &request->layout);
    use_region(space, region);
    ts_space_begin_run(space, pid);
    return space;
}

struct ts_x86_space *ts_space_copy(const struct ts_x86_space *parent, pid_t pid, GError **error)
{
    struct ts_shared_segment region;
    if (!ts_segment_init(&region, parent->region.size, error))
        return NULL;
    struct ts_x86_space *space = g_memdup2(parent, sizeof *space);
    GArray **arrays[] = ARRAYS_OF(space);
    GHashTable **tables[] = TABLES_OF(space);
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        *arrays[i] = g_array_copy(*arrays[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        GHashTable *original = *tables[i];
        g_hash_table_foreach(original, insert_pair, *tables[i] = g_hash_table_new(NULL, NULL));
    }
    space->modules = g_ptr_array_copy(parent->modules, copy_module, NULL);
    space->users = 0;
    space->mapping_changes = 0;
    space->error = NULL;
    ts_code_table_init_copy(&space->code, &parent->code);
    use_region(space, region);
    ts_space_begin_child(space, parent, pid);
    /* The links come first, so that the arc table has every arc that they remember. */
    memcpy(space->process, parent->process,
           (char *)ts_shared_link(space, space->links->len) - (char *)space->process);
    memcpy(region.local, parent->region.local, space->assembler.at);
    ts_arc_table_copy(space->table, parent->table, &space->request->layout);
    return space;
}

void ts_space_end_run(struct ts_x86_space *space)
{
    if (!space->name)
        return;
    ts_process_counts_deinit(&space->counts);
    g_ptr_array_set_size(space->idle_areas, 0);
    g_ptr_array_set_size(space->areas, 0);
    g_clear_error(&space->error);
    g_clear_pointer(&space->name, g_free);
    g_clear_pointer(&space->command, g_free);
}

void ts_space_destroy(struct ts_x86_space *space)
{
    GArray **arrays[] = ARRAYS_OF(space);
    GHashTable **tables[] = TABLES_OF(space);
    ts_space_end_run(space);
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        g_array_unref(*arrays[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        g_hash_table_unref(*tables[i]);
    g_ptr_array_unref(space->modules);
    g_ptr_array_unref(space->idle_areas);
    g_ptr_array_unref(space->areas);
    ts_code_table_deinit(&space->code);
    ts_segment_deinit(&space->region);
    g_free(space);
}

uint32_t ts_block_at(const struct ts_x86_space *space, uint32_t position)
{
    uint32_t low = 0, high = space->blocks->len;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        *(ts_block(space, middle)->code <= position ? &low : &high) = middle;
    }
    return low;
}

static struct ts_watched_range remote_range(const struct ts_shared_segment *segment)
{
    return (struct ts_watched_range){segment->remote, segment->remote + segment->size};
}

static bool may_read_any_process(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    return !syscall(SYS_capget, &header, sets) && sets[0].effective & TS_BIT(CAP_SYS_PTRACE);
}

void ts_space_attached(struct ts_x86_space *space)
{
    struct ts_x86_emitter *a = &space->assembler;
    a->origin = (uint32_t)space->region.remote;
    const uint8_t *image = (const uint8_t *)&ts_runtime_image;
    for (uint32_t at = ts_runtime_image.relocations; at < ts_runtime_image.relocations_end;
         at += 4) {
        uint32_t place = ts_load(image + at, 4, false);
        uint32_t distance = ts_load(image + place, 4, false) - (a->origin + space->code_size);
        memcpy(a->code + space->code_size + place, &distance, sizeof distance);
    }
    struct ts_runtime_process *process = space->process;
    process->table = (void *)ts_remote(&space->region, space->table);
    process->layout = space->request->layout;
    process->caches = space->request->caches;
    process->must_stay_dumpable = !may_read_any_process();
    process->own = remote_range(&space->region);
    process->can_write_gs = getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE;
    process->as_callgrind = space->request->as_callgrind;
    process->starts_paused = space->request->paused;
}

struct ts_area *ts_space_take_area(struct ts_x86_space *space, GError **error)
{
    if (space->idle_areas->len) {
        struct ts_area *area =
            g_ptr_array_steal_index(space->idle_areas, space->idle_areas->len - 1);
        if (area->simulator) {
            madvise(area->simulator, space->simulator_size, MADV_REMOVE);
            ts_simulator_init(area->simulator, &space->request->caches);
        }
        return area;
    }
    size_t first = ts_whole_pages(TS_RUNTIME_STACK_SIZE + sizeof(struct ts_runtime_thread));
    size_t bank = space->simulator_size + TS_BANK_IN_PAGE;
    size_t half = ts_whole_pages(bank + TS_GS_COUNTERS + ts_counters_size(&space->request->layout));
    struct ts_shared_segment segment;
    if (!ts_segment_init(&segment, first + 2 * half, error))
        return NULL;
    struct ts_area *area = g_new(struct ts_area, 1);
    *area = (struct ts_area){
        .segment = segment,
        .thread = (void *)(segment.local + TS_RUNTIME_STACK_SIZE),
        .kept = (void *)(segment.local + first + bank),
        .discarded = (void *)(segment.local + first + half + bank),
        .simulator = space->simulator_size ? (void *)(segment.local + first) : NULL,
    };
    if (area->simulator)
        ts_simulator_init(area->simulator, &space->request->caches);
    ts_process_counts_add_thread(&space->counts, &area->kept->counters);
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
    thread->model.kept = (void *)ts_remote(&area->segment, &area->kept->counters);
    thread->model.discarded = (void *)ts_remote(&area->segment, &area->discarded->counters);
    if (area->simulator) {
        uint64_t address = ts_remote(&area->segment, area->simulator);
        thread->simulator = (void *)address;
        thread->second_mapping = (void *)(address + ((char *)area->discarded - (char *)area->kept));
        thread->simulator_size = space->simulator_size;
    }
    if (!thread->model.counters)
        thread->model.counters = thread->model.kept;
    area->kept->thread = area->discarded->thread = (void *)ts_remote(&area->segment, thread);
}

struct ts_bank *ts_area_bank(const struct ts_area *area, uint64_t address)
{
    return address < ts_remote(&area->segment, area->discarded) ? area->kept : area->discarded;
}

void ts_area_inherit(const struct ts_x86_space *space, struct ts_area *area,
                     const struct ts_area *parent)
{
    const struct ts_bank *old = ts_area_bank(parent, (uintptr_t)parent->thread->model.counters);
    struct ts_bank *bank = old == parent->kept ? area->kept : area->discarded;
    area->thread->model = parent->thread->model;
    bank->rseq = old->rseq;
    ts_counters_inherit(&bank->counters, &old->counters, &space->request->layout);
    if (area->simulator)
        ts_copy_used_pages((uint8_t *)area->simulator, (uint8_t *)parent->simulator,
                           space->simulator_size);
}
