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
#include "trace/qemu/plugin/writer.h"

#include <sched.h>
#include <sys/uio.h>
#include <unistd.h>

enum { GUEST_PAGE = 4096, MAX_HANDLERS = 256 };

/* What QEMU makes a system call return if it is to start again, or has replaced the registers. */
enum { RESTARTED = -512, REGISTERS_REPLACED = -513 };

int qemu_plugin_version = 1;

static qemu_plugin_id_t plugin;
static const struct ts_abi *abi;
static uintptr_t displacement; /* From the program's addresses to ours. */
static bool has_threads;

static bool watching = true;
/* In chunks. The first outlasts the backlog, so that the reader's word comes in time. Each is twice
 * the last, so that changing over, which makes QEMU translate everything again, stays rare. */
static uint64_t watch_length = 2 * TS_MAX_BACKLOG, watch_left = 2 * TS_MAX_BACKLOG;

static TS_THREAD_LOCAL bool sp_wanted = true, starting_sp_wanted;

/* Another thread may resume the stack that this one is leaving, so the reader must hear of it
 * first: the events are submitted as soon as they show where the thread has landed, and with what
 * sp. */
static TS_THREAD_LOCAL enum { STAYING, LEAVING, JUMPING, LANDED } passage;

static TS_THREAD_LOCAL uint64_t context_sp; /* That the system call in hand is switching to. */

static uint64_t handlers[MAX_HANDLERS];
static unsigned handler_count;

/* Only translation uses these, and QEMU translates one block at a time. */
static GArray *maps;
static bool maps_changed = true;

/* The reader must open a file before the program has had time to delete it. */
static TS_THREAD_LOCAL bool met_new_file;

static void register_callbacks(qemu_plugin_id_t id);

static void set_watching(bool wanted)
{
    if (__atomic_exchange_n(&watching, wanted, __ATOMIC_RELAXED) != wanted)
        qemu_plugin_reset(plugin, register_callbacks);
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
    if (passage == LANDED && !sp_wanted) {
        passage = STAYING;
        ts_writer_submit();
    }
}

static __attribute__((noinline)) void advance_passage(const struct ts_block_record *record)
{
    if (passage == JUMPING)
        passage = LANDED;
    else if (passage == LEAVING && record->transfer >= TS_TRANSFER_CALL)
        passage = JUMPING;
    submit_if_landed();
}

static void on_threaded_block(unsigned cpu G_GNUC_UNUSED, void *id)
{
    ts_write_event(GPOINTER_TO_UINT(id));
    if (passage)
        advance_passage(record_of(id));
}

static void on_watched_block(unsigned cpu G_GNUC_UNUSED, void *id)
{
    ts_write_event(GPOINTER_TO_UINT(id) | TS_EVENT_WATCHED);
    starting_sp_wanted = sp_wanted;
    sp_wanted = true;
    if (has_threads && record_of(id)->sp_change == TS_SP_LOADED)
        passage = LEAVING;
    if (passage)
        advance_passage(record_of(id));
}

static void on_handler_block(unsigned cpu, void *id)
{
    on_watched_block(cpu, id);
    starting_sp_wanted = true;
}

static void report_sp(enum ts_stream_event event, const struct ts_sp_witness *witness,
                      uint64_t address)
{
    uint64_t value = ts_zero_extend(address, abi->word_size * 8);
    if (witness->loads)
        value = ts_load((const uint8_t *)(uintptr_t)(value + displacement) + witness->offset,
                        abi->word_size, abi->big_endian);
    ts_write_value(event, ts_zero_extend(value + (uint64_t)witness->bias, abi->word_size * 8));
}

static __attribute__((noinline)) void report_ending_sp(const struct ts_sp_witness *witness,
                                                       uint64_t address)
{
    report_sp(TS_EVENT_SP, witness, address);
    sp_wanted = false;
    submit_if_landed();
}

static void on_end_witness(unsigned cpu G_GNUC_UNUSED, uint32_t info G_GNUC_UNUSED,
                           uint64_t address, void *witness)
{
    if (__builtin_expect(sp_wanted, false))
        report_ending_sp(witness, address);
}

static void on_start_witness(unsigned cpu G_GNUC_UNUSED, uint32_t info G_GNUC_UNUSED,
                             uint64_t address, void *witness)
{
    if (starting_sp_wanted)
        report_sp(TS_EVENT_STARTING_SP, witness, address);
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
    uint64_t start = MAX(mapping->start, displacement);
    *range = (struct ts_range){start - displacement, mapping->end - displacement};
    if (mapping != latest) {
        size_t size = sizeof(struct ts_mapping_record) + strlen(mapping->path) + 1;
        g_autofree struct ts_mapping_record *record = g_malloc(size);
        bool is_new;
        *record =
            (struct ts_mapping_record){{.size = (uint32_t)size}, start,          mapping->end,
                                       mapping->offset,          mapping->inode, displacement};
        g_strlcpy(record->path, mapping->path, size - sizeof *record);
        latest = mapping;
        latest_id = ts_write_record(&record->head, &is_new);
        met_new_file |= is_new;
    }
    return latest_id;
}

static bool is_handler(uint64_t address)
{
    unsigned count = MIN(__atomic_load_n(&handler_count, __ATOMIC_RELAXED), MAX_HANDLERS);
    for (unsigned i = 0; i < count; i++)
        if (handlers[i] == address)
            return true;
    return false;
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
    displacement = (uintptr_t)code - (uintptr_t)record->address;
    record->mapping = record_mapping(code, &mapping);
    record->count = (uint16_t)MIN(qemu_plugin_tb_n_insns(block), TS_MAX_BLOCK_INSTRUCTIONS);
    for (unsigned i = 0; i < record->count; i++)
        record->lengths[i] = (uint8_t)qemu_plugin_insn_size(qemu_plugin_tb_get_insn(block, i));
    if (!record->lengths[0])
        return 0;
    ts_describe_block(abi, code, mapping, &buffer);
    return ts_write_record(&record->head, is_new);
}

static void watch(const struct qemu_plugin_tb *block, struct ts_sp_witness *witness,
                  qemu_access_callback *callback)
{
    if (witness->instruction >= 0)
        qemu_plugin_register_vcpu_mem_cb(
            qemu_plugin_tb_get_insn(block, (size_t)witness->instruction), callback,
            QEMU_PLUGIN_CB_NO_REGS, QEMU_PLUGIN_MEM_RW, witness);
}

static void on_translation(qemu_plugin_id_t id G_GNUC_UNUSED, struct qemu_plugin_tb *block)
{
    bool is_new;
    uint32_t number = record_block(block, &is_new);
    if (!number)
        return;
    struct ts_block_record *record = (void *)ts_shared->records[number];
    if (is_new && record->sp_change > TS_SP_RESTORED)
        watch_for_a_while();
    qemu_block_callback *callback = has_threads ? on_threaded_block : on_block;
    if (watching) {
        watch(block, &record->start, on_start_witness);
        watch(block, &record->end, on_end_witness);
        if (is_handler(record->address))
            callback = on_handler_block;
        else if (record->sp_change != TS_SP_STEPPED)
            callback = on_watched_block;
    }
    qemu_plugin_register_vcpu_tb_exec_cb(block, callback, QEMU_PLUGIN_CB_NO_REGS,
                                         GUINT_TO_POINTER(number));
}

/* The program may pass any pointer to the kernel, so this must not fault. */
static size_t read_program(uint64_t address, void *out, size_t size)
{
    uintptr_t from = (uintptr_t)(address & abi->address_mask) + displacement;
    size_t first = MIN(size, GUEST_PAGE - from % GUEST_PAGE);
    struct iovec parts[] = {{(void *)from, first}, {(void *)(from + first), size - first}};
    return (size_t)MAX(process_vm_readv(gettid(), &(struct iovec){out, size}, 1, parts, 2, 0), 0);
}

static uint64_t read_word(uint64_t address)
{
    uint8_t bytes[sizeof address] = {0};
    read_program(address, bytes, abi->word_size);
    return ts_load(bytes, abi->word_size, abi->big_endian);
}

static void note_handler(uint64_t action)
{
    enum { IGNORE = 1 };
    uint64_t pointer = action ? read_word(action) : 0;
    if (pointer <= IGNORE)
        return;
    uint64_t address =
        ts_place_of_pointer(abi, abi->has_descriptors ? read_word(pointer) : pointer).address;
    if (is_handler(address))
        return;
    handlers[__atomic_fetch_add(&handler_count, 1, __ATOMIC_RELAXED) % MAX_HANDLERS] = address;
    /* Any thread may be the first to run it. */
    ts_write_value(TS_EVENT_HANDLER, address);
    ts_writer_submit();
}

static uint64_t sp_of_context(uint64_t context)
{
    uint64_t registers = read_word(context + abi->system_calls.context_registers);
    const uint8_t *slot = memchr(abi->signal.slots, abi->sp, abi->signal.count);
    return read_word(registers + (uint64_t)(slot - abi->signal.slots) * abi->word_size);
}

static bool is_exec(int64_t number)
{
    return number == abi->system_calls.execve || number == abi->system_calls.execveat;
}

static void on_system_call(qemu_plugin_id_t id G_GNUC_UNUSED, unsigned cpu G_GNUC_UNUSED,
                           int64_t number, uint64_t a1, uint64_t a2, uint64_t a3 G_GNUC_UNUSED,
                           uint64_t a4 G_GNUC_UNUSED, uint64_t a5 G_GNUC_UNUSED,
                           uint64_t a6 G_GNUC_UNUSED, uint64_t a7 G_GNUC_UNUSED,
                           uint64_t a8 G_GNUC_UNUSED)
{
    if (met_new_file)
        ts_writer_submit();
    met_new_file = false;
    if (number == abi->system_calls.rt_sigaction ||
        (number && number == abi->system_calls.sigaction)) {
        note_handler(a2);
    } else if (number && number == abi->system_calls.swapcontext) {
        context_sp = a2 ? sp_of_context(a2) : 0;
    } else if (is_exec(number)) {
        __atomic_fetch_add(&ts_shared->execs, 1, __ATOMIC_RELAXED);
        read_program(number == abi->system_calls.execve ? a1 : a2, ts_shared->exec_path,
                     sizeof ts_shared->exec_path);
    } else if (number == abi->system_calls.clone && (a1 & (CLONE_VM | CLONE_VFORK)) == CLONE_VM &&
               !has_threads) {
        has_threads = watching = true;
        qemu_plugin_reset(plugin, register_callbacks);
    }
}

static bool is_signal_return(int64_t number)
{
    const struct ts_signal_frame *frames = abi->system_calls.signal_returns;
    return number && (number == frames[0].number || number == frames[1].number);
}

static void note_context_switch(void)
{
    ts_write_value(TS_EVENT_CONTEXT, context_sp);
    sp_wanted = false;
    passage = has_threads ? LEAVING : STAYING;
    __atomic_store_n(&ts_shared->needs_sp, true, __ATOMIC_RELAXED);
    set_watching(true);
}

static void on_system_call_return(qemu_plugin_id_t id G_GNUC_UNUSED, unsigned cpu G_GNUC_UNUSED,
                                  int64_t number, int64_t result)
{
    if (is_exec(number))
        __atomic_fetch_sub(&ts_shared->execs, 1, __ATOMIC_RELAXED);
    else if (is_signal_return(number) && result != RESTARTED)
        ts_write_value(TS_EVENT_SIGNAL_RETURN, 0);
    else if (number == abi->system_calls.swapcontext && result == REGISTERS_REPLACED)
        note_context_switch();
    /* Each call that maps memory returns the address of a page. */
    else if (result && result % GUEST_PAGE == 0)
        __atomic_store_n(&maps_changed, true, __ATOMIC_RELAXED);
}

static void register_callbacks(qemu_plugin_id_t id)
{
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(id, on_system_call);
    qemu_plugin_register_vcpu_syscall_ret_cb(id, on_system_call_return);
}

/* QEMU reads the version once the plugin is loaded, and no one number suits both old and new. */
static __attribute__((constructor)) void choose_version(void)
{
    if (qemu_plugin_num_vcpus)
        qemu_plugin_version = 2;
}

int qemu_plugin_install(qemu_plugin_id_t id, const void *info G_GNUC_UNUSED, int count,
                        char **arguments)
{
    static const char option[] = "channel=";
    if (count != 1 || !g_str_has_prefix(arguments[0], option) ||
        !ts_writer_attach((int)g_ascii_strtoll(arguments[0] + strlen(option), NULL, 10), on_chunk))
        return 1;
    plugin = id;
    abi = ts_abi_named(ts_shared->abi);
    register_callbacks(id);
    return 0;
}
