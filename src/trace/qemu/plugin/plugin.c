/* The QEMU plugin: reports each block that runs, and what the reader cannot tell from blocks.
 *
 * The reader works out sp from each block's constant step. Where a block sets sp some other way, an
 * access to the stack must give it away again. That takes callbacks on accesses, which cost as much
 * as all the rest and matter only to programs that longjmp, throw or switch stacks. So the plugin
 * watches the stack at the start, for a while after it meets new code that may do those things, and
 * for good once the reader has seen one of them or there are threads. */
#include "process/maps.h"
#include "trace/qemu/plugin/api.h"
#include "trace/qemu/plugin/describe.h"
#include "trace/qemu/plugin/exec.h"
#include "trace/qemu/plugin/guest.h"
#include "trace/qemu/plugin/requests.h"
#include "trace/qemu/plugin/writer.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

enum { NEWEST_API = 7, MAX_HANDLERS = 256 };

/* What QEMU makes a system call return if it is to start again, or has replaced the registers. */
enum { RESTARTED = -512, REGISTERS_REPLACED = -513 };

int qemu_plugin_version = 1;

static qemu_plugin_id_t plugin;
static int api_version;
/* Where QEMU has such words, each instruction stores how many of its block's follow it above how
 * many come before it. */
static struct qemu_plugin_u64 progress;
static bool has_threads;

static bool watching = true;
/* In chunks. The first outlasts the backlog, so that the reader can ask for sp in time. Each is
 * twice the last, so that changing over, which makes QEMU translate everything again, stays rare.
 */
static uint64_t watch_length = 2 * TS_MAX_BACKLOG, watch_left = 2 * TS_MAX_BACKLOG;

static TS_THREAD_LOCAL bool sp_wanted = true, starting_sp_wanted;

/* Another thread may resume the stack that this one is leaving, so the reader must get that event
 * first: the events are submitted as soon as they show where the thread has landed, and with what
 * sp. */
static TS_THREAD_LOCAL enum { STAYING, LEAVING, JUMPING, LANDED } switch_phase;

static TS_THREAD_LOCAL uint64_t context_sp; /* That the system call in hand is switching to. */

static struct signal_handler {
    uint64_t address;
    bool takes_faults;
} handlers[MAX_HANDLERS];
static unsigned handler_count;
static TS_THREAD_LOCAL bool handles_unplaced_fault;

/* Only translation uses these, and QEMU translates one block at a time. */
static GArray *maps;
static bool maps_changed = true;

/* The reader must open a file before the program has had time to delete it. */
static TS_THREAD_LOCAL bool met_new_file;

static void register_callbacks(void);

static void set_watching(bool wanted)
{
    if (__atomic_exchange_n(&watching, wanted, __ATOMIC_RELAXED) != wanted)
        qemu_plugin_reset(plugin, register_callbacks, NULL);
}

static void watch_for_a_while(void)
{
    if (!watching)
        watch_length *= 2;
    watch_left = watch_length;
    set_watching(true);
}

static void on_chunk(void)
{
    if (has_threads || __atomic_load_n(&ts_shared->needs_sp, __ATOMIC_RELAXED))
        set_watching(true);
    else if (watching && !--watch_left)
        set_watching(false);
}

static void on_block(unsigned cpu G_GNUC_UNUSED, void *id)
{
    ts_write_event(GPOINTER_TO_UINT(id));
}

static const struct ts_block_record *record_of(void *id)
{
    return (const void *)ts_shared->records[GPOINTER_TO_UINT(id)];
}

static void submit_if_landed(void)
{
    if (switch_phase == LANDED && !sp_wanted) {
        switch_phase = STAYING;
        ts_writer_submit();
    }
}

static __attribute__((noinline)) void advance_switch_phase(const struct ts_block_record *record)
{
    if (switch_phase == JUMPING)
        switch_phase = LANDED;
    else if (switch_phase == LEAVING && record->transfer >= TS_TRANSFER_CALL)
        switch_phase = JUMPING;
    submit_if_landed();
}

static void on_threaded_block(unsigned cpu G_GNUC_UNUSED, void *id)
{
    ts_write_event(GPOINTER_TO_UINT(id));
    if (switch_phase)
        advance_switch_phase(record_of(id));
}

static void on_watched_block(unsigned cpu G_GNUC_UNUSED, void *id)
{
    ts_write_event(GPOINTER_TO_UINT(id) | TS_EVENT_WATCHED);
    starting_sp_wanted = sp_wanted;
    sp_wanted = true;
    if (has_threads && record_of(id)->sp_change == TS_SP_LOADED)
        switch_phase = LEAVING;
    if (switch_phase)
        advance_switch_phase(record_of(id));
}

static struct signal_handler *handler_at(uint64_t address)
{
    unsigned count = MIN(__atomic_load_n(&handler_count, __ATOMIC_RELAXED), MAX_HANDLERS);
    for (unsigned i = 0; i < count; i++)
        if (handlers[i].address == address)
            return &handlers[i];
    return NULL;
}

/* Only a fault leaves a block before its last instruction. False if none is seen to have. */
static bool report_fault(unsigned cpu)
{
    uint64_t place = progress.scoreboard ? qemu_plugin_u64_get(progress, cpu) : 0;
    if (place >> 32)
        ts_write_value(TS_EVENT_FAULT, (uint32_t)place);
    return place >> 32;
}

static void enter_handler(unsigned cpu, void *id)
{
    const struct signal_handler *handler = handler_at(record_of(id)->address);
    handles_unplaced_fault = !report_fault(cpu) && handler && handler->takes_faults;
    if (handles_unplaced_fault)
        __atomic_fetch_add(&ts_shared->unplaced_faults, 1, __ATOMIC_RELAXED);
}

/* Where the program resumes shows the reader where the fault was. */
static void leave_handler(void)
{
    if (handles_unplaced_fault)
        __atomic_fetch_sub(&ts_shared->unplaced_faults, 1, __ATOMIC_RELAXED);
    handles_unplaced_fault = false;
    ts_write_value(TS_EVENT_SIGNAL_RETURN, 0);
}

static void on_unwatched_handler(unsigned cpu, void *id)
{
    enter_handler(cpu, id);
    on_threaded_block(cpu, id);
}

static void on_exit_of_program(void)
{
    if (!has_threads && report_fault(0))
        ts_shared->placed_last_fault = true;
}

static void on_access(unsigned cpu G_GNUC_UNUSED, uint32_t info, uint64_t address, void *event)
{
    ts_write_value(GPOINTER_TO_UINT(event) |
                       (qemu_plugin_mem_is_store(info) ? TS_ACCESS_WRITES : 0) |
                       qemu_plugin_mem_size_shift(info),
                   address & ts_guest_abi->address_mask);
}

static void on_handler_block(unsigned cpu, void *id)
{
    enter_handler(cpu, id);
    on_watched_block(cpu, id);
    starting_sp_wanted = true;
}

static void report_sp(enum ts_stream_event event, const struct ts_sp_source *source,
                      uint64_t address)
{
    uint64_t value = ts_zero_extend(address, ts_guest_abi->word_size * 8);
    if (source->loads)
        value =
            ts_load((const uint8_t *)(uintptr_t)(value + ts_guest_displacement) + source->offset,
                    ts_guest_abi->word_size, ts_guest_abi->big_endian);
    ts_write_value(event,
                   ts_zero_extend(value + (uint64_t)source->bias, ts_guest_abi->word_size * 8));
}

static __attribute__((noinline)) void report_ending_sp(const struct ts_sp_source *source,
                                                       uint64_t address)
{
    report_sp(TS_EVENT_SP, source, address);
    sp_wanted = false;
    submit_if_landed();
}

static void on_end_access(unsigned cpu G_GNUC_UNUSED, uint32_t info G_GNUC_UNUSED, uint64_t address,
                          void *source)
{
    if (__builtin_expect(sp_wanted, false))
        report_ending_sp(source, address);
}

static void on_start_access(unsigned cpu G_GNUC_UNUSED, uint32_t info G_GNUC_UNUSED,
                            uint64_t address, void *source)
{
    if (starting_sp_wanted)
        report_sp(TS_EVENT_STARTING_SP, source, address);
    starting_sp_wanted = false;
}

/* The id of the mapping that holds `code`, and its range as the program sees it. */
static uint32_t record_mapping(const uint8_t *code, struct ts_range *range)
{
    static const struct ts_process_mapping *latest;
    static uint32_t latest_id;
    uintptr_t address = (uintptr_t)code;
    if (__atomic_exchange_n(&maps_changed, false, __ATOMIC_RELAXED) || !maps ||
        !ts_maps_find(maps, address)) {
        /* If the program has no descriptor to spare, or no /proc, the old ones are the best. */
        GArray *fresh = ts_maps_read(gettid(), NULL);
        if (fresh && maps)
            g_array_unref(maps);
        maps = fresh ?: maps;
        latest = NULL;
    }
    static const struct ts_process_mapping unknown = {.end = UINTPTR_MAX, .path = ""};
    const struct ts_process_mapping *mapping =
        (maps ? ts_maps_find(maps, address) : NULL) ?: &unknown;
    uint64_t start = MAX(mapping->start, ts_guest_displacement);
    *range = (struct ts_range){start - ts_guest_displacement, mapping->end - ts_guest_displacement};
    if (mapping != latest) {
        size_t size = sizeof(struct ts_mapping_record) + strlen(mapping->path) + 1;
        g_autofree struct ts_mapping_record *record = g_malloc(size);
        bool is_new;
        *record = (struct ts_mapping_record){
            {.size = (uint32_t)size}, start,          mapping->end,
            mapping->offset,          mapping->inode, ts_guest_displacement};
        g_strlcpy(record->path, mapping->path, size - sizeof *record);
        latest = mapping;
        latest_id = ts_write_record(&record->head, &is_new);
        met_new_file |= is_new;
    }
    return latest_id;
}

static uint32_t record_block(const struct qemu_plugin_tb *block, bool *is_new)
{
    const struct qemu_plugin_insn *first = qemu_plugin_tb_get_insn(block, 0);
    const uint8_t *code = first ? qemu_plugin_insn_haddr(first) : NULL;
    if (!code)
        return 0;
    union ts_block_buffer buffer = {.bytes = {0}};
    struct ts_block_record *record = &buffer.record;
    struct ts_range mapping;
    record->address = qemu_plugin_insn_vaddr(first);
    ts_guest_displacement = (uintptr_t)code - (uintptr_t)record->address;
    record->mapping = record_mapping(code, &mapping);
    record->count = (uint16_t)MIN(qemu_plugin_tb_n_insns(block), TS_MAX_BLOCK_INSTRUCTIONS);
    for (unsigned i = 0; i < record->count; i++)
        record->lengths[i] = (uint8_t)qemu_plugin_insn_size(qemu_plugin_tb_get_insn(block, i));
    if (!record->lengths[0])
        return 0;
    ts_describe_block(ts_guest_abi, code, mapping, &buffer);
    return ts_write_record(&record->head, is_new);
}

static void watch(const struct qemu_plugin_tb *block, struct ts_sp_source *source,
                  qemu_access_callback *callback)
{
    if (source->instruction >= 0)
        qemu_plugin_register_vcpu_mem_cb(
            qemu_plugin_tb_get_insn(block, (size_t)source->instruction), callback,
            QEMU_PLUGIN_CB_NO_REGS, QEMU_PLUGIN_MEM_RW, source);
}

static void watch_instructions(const struct qemu_plugin_tb *block,
                               const struct ts_block_record *record)
{
    for (uint32_t i = 0; i < record->count; i++) {
        struct qemu_plugin_insn *instruction = qemu_plugin_tb_get_insn(block, i);
        if (ts_shared->reports_accesses)
            qemu_plugin_register_vcpu_mem_cb(
                instruction, on_access, QEMU_PLUGIN_CB_NO_REGS, QEMU_PLUGIN_MEM_RW,
                GUINT_TO_POINTER(TS_EVENT_ACCESS | i << TS_ACCESS_INDEX_SHIFT));
        if (progress.scoreboard)
            qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
                instruction, QEMU_PLUGIN_INLINE_STORE_U64, progress,
                (uint64_t)(record->count - 1 - i) << 32 | i);
    }
    ts_watch_requests(block, record);
}

static void on_translation(struct qemu_plugin_tb *block)
{
    bool is_new;
    uint32_t number = record_block(block, &is_new);
    if (!number)
        return;
    struct ts_block_record *record = (void *)ts_shared->records[number];
    if (is_new && record->sp_change > TS_SP_RESTORED)
        watch_for_a_while();
    watch_instructions(block, record);
    qemu_block_callback *callback = handler_at(record->address) ? on_unwatched_handler
                                    : has_threads               ? on_threaded_block
                                                                : on_block;
    if (watching) {
        watch(block, &record->start, on_start_access);
        watch(block, &record->end, on_end_access);
        if (handler_at(record->address))
            callback = on_handler_block;
        else if (record->sp_change != TS_SP_STEPPED)
            callback = on_watched_block;
    }
    qemu_plugin_register_vcpu_tb_exec_cb(block, callback, QEMU_PLUGIN_CB_NO_REGS,
                                         GUINT_TO_POINTER(number));
}

static void note_handler(int number, uint64_t action)
{
    enum { IGNORE = 1 };
    uint64_t pointer = action ? ts_guest_word(action) : 0;
    if (pointer <= IGNORE)
        return;
    uint64_t address =
        ts_place_of_pointer(ts_guest_abi,
                            ts_guest_abi->has_descriptors ? ts_guest_word(pointer) : pointer)
            .address;
    struct signal_handler *known = handler_at(address);
    if (known) {
        known->takes_faults |= ts_is_fault_signal(number);
        return;
    }
    handlers[__atomic_fetch_add(&handler_count, 1, __ATOMIC_RELAXED) % MAX_HANDLERS] =
        (struct signal_handler){address, ts_is_fault_signal(number)};
    /* Any thread may be the first to run it. */
    ts_write_value(TS_EVENT_HANDLER, address);
    ts_writer_submit();
}

static uint64_t sp_of_context(uint64_t context)
{
    uint64_t registers = ts_guest_word(context + ts_guest_abi->system_calls.context_registers);
    const uint8_t *slot =
        memchr(ts_guest_abi->signal.slots, ts_guest_abi->sp, ts_guest_abi->signal.count);
    return ts_guest_word(registers +
                         (uint64_t)(slot - ts_guest_abi->signal.slots) * ts_guest_abi->word_size);
}

static bool is_exec(int64_t number)
{
    return number == ts_guest_abi->system_calls.execve ||
           number == ts_guest_abi->system_calls.execveat;
}

static void on_system_call(unsigned cpu G_GNUC_UNUSED, int64_t number, uint64_t a1, uint64_t a2,
                           uint64_t a3, uint64_t a4)
{
    if (met_new_file)
        ts_writer_submit();
    met_new_file = false;
    if (number == ts_guest_abi->system_calls.rt_sigaction ||
        (number && number == ts_guest_abi->system_calls.sigaction)) {
        note_handler((int)a1, a2);
    } else if (number && number == ts_guest_abi->system_calls.swapcontext) {
        context_sp = a2 ? sp_of_context(a2) : 0;
    } else if (is_exec(number)) {
        if (ts_shared->follows_exec && number == ts_guest_abi->system_calls.execve)
            ts_follow_exec(a1, a2, a3);
        else if (ts_shared->follows_exec && (int)a1 == AT_FDCWD)
            ts_follow_exec(a2, a3, a4);
        ts_own_stream->leaves = true;
        __atomic_fetch_add(&ts_shared->execs, 1, __ATOMIC_RELAXED);
        ts_guest_read(number == ts_guest_abi->system_calls.execve ? a1 : a2, ts_shared->exec_path,
                      sizeof ts_shared->exec_path);
    } else if (number == ts_guest_abi->system_calls.clone &&
               (a1 & (CLONE_VM | CLONE_VFORK)) == CLONE_VM && !has_threads) {
        ts_writer_submit(); /* The reader must know the process before its second thread. */
        has_threads = watching = true;
        qemu_plugin_reset(plugin, register_callbacks, NULL);
    }
}

static bool is_signal_return(int64_t number)
{
    const struct ts_signal_frame *frames = ts_guest_abi->system_calls.signal_returns;
    return number && (number == frames[0].number || number == frames[1].number);
}

static void note_context_switch(void)
{
    ts_write_value(TS_EVENT_CONTEXT, context_sp);
    sp_wanted = false;
    switch_phase = has_threads ? LEAVING : STAYING;
    __atomic_store_n(&ts_shared->needs_sp, true, __ATOMIC_RELAXED);
    set_watching(true);
}

static void on_system_call_return(unsigned cpu G_GNUC_UNUSED, int64_t number, int64_t result)
{
    ts_own_stream->leaves = false;
    if (is_exec(number))
        __atomic_fetch_sub(&ts_shared->execs, 1, __ATOMIC_RELAXED);
    else if (is_signal_return(number) && result != RESTARTED)
        leave_handler();
    else if (number == ts_guest_abi->system_calls.swapcontext && result == REGISTERS_REPLACED)
        note_context_switch();
    /* Each call that maps memory returns the address of a page. */
    else if (result && result % TS_GUEST_PAGE == 0)
        __atomic_store_n(&maps_changed, true, __ATOMIC_RELAXED);
}

/* The callbacks as they were before version 7. */

static void on_old_translation(qemu_plugin_id_t id G_GNUC_UNUSED, struct qemu_plugin_tb *block)
{
    on_translation(block);
}

static void on_old_system_call(qemu_plugin_id_t id G_GNUC_UNUSED, unsigned cpu, int64_t number,
                               uint64_t a1, uint64_t a2, uint64_t a3, uint64_t a4)
{
    on_system_call(cpu, number, a1, a2, a3, a4);
}

static void on_old_system_call_return(qemu_plugin_id_t id G_GNUC_UNUSED, unsigned cpu,
                                      int64_t number, int64_t result)
{
    on_system_call_return(cpu, number, result);
}

#define NEW_OR_OLD(name)                                                                           \
    (api_version >= NEWEST_API ? (qemu_any_callback *)on_##name                                    \
                               : (qemu_any_callback *)on_old_##name)

static void register_callbacks(void)
{
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, NEW_OR_OLD(translation), NULL);
    qemu_plugin_register_vcpu_syscall_cb(plugin, NEW_OR_OLD(system_call), NULL);
    qemu_plugin_register_vcpu_syscall_ret_cb(plugin, NEW_OR_OLD(system_call_return), NULL);
    qemu_plugin_register_atexit_cb(plugin, on_exit_of_program, NULL);
}

/* QEMU reads the version once the plugin is loaded, and no one number suits both old and new. */
static __attribute__((constructor)) void choose_version(void)
{
    char *const *own = ts_emulator_arguments();
    if (own && strstr(own[TS_ARGUMENT_PLUGIN], "," TS_NEWEST_API_OPTION ","))
        qemu_plugin_version = NEWEST_API;
    else if (qemu_plugin_num_vcpus)
        qemu_plugin_version = 2;
}

int qemu_plugin_install(qemu_plugin_id_t id, const struct qemu_info *info, int count,
                        char **arguments)
{
    static const char option[] = "channel=";
    char *const *own = ts_emulator_arguments();
    g_autofree char *command = own ? g_strjoinv(" ", (char **)own + TS_ARGUMENT_PATH) : NULL;
    if (!count || !g_str_has_prefix(arguments[count - 1], option) ||
        !ts_writer_attach((int)g_ascii_strtoll(arguments[count - 1] + strlen(option), NULL, 10),
                          command ?: "", on_chunk))
        return 1;
    plugin = id;
    api_version = info->version;
    if (api_version >= 3)
        progress.scoreboard = qemu_plugin_scoreboard_new(sizeof(uint64_t));
    ts_guest_abi = ts_abi_named(ts_shared->abi);
    register_callbacks();
    return 0;
}
