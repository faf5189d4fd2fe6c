#include "firmware/remote.h"

#include "core/isa/bare_metal.h"
#include "firmware/description.h"
#include "firmware/firmware.h"

#include <inttypes.h>
#include <string.h>

enum { WORD = 4, LARGEST_BLOCK = 128, MAX_DESCRIPTION_SIZE = 1 << 20 };
enum { SIGNAL_NONE, SIGNAL_INTERRUPT = 2, SIGNAL_TRAP = 5 };

#define ASK(remote, ...)                                                                           \
    (ts_stub_send(&(remote)->stub, __VA_ARGS__) && ts_stub_receive(&(remote)->stub))

static const char *reply_of(const struct ts_remote *remote)
{
    return remote->stub.reply->str;
}

/* "E01" or "E.text". Data has an even length. */
static bool is_error(const char *reply)
{
    return reply[0] == 'E' && (reply[1] == '.' || strlen(reply) == 3);
}

/* The signal of a stop reply, or -1. */
static int stop_signal(const char *reply)
{
    uint8_t signal;
    return (reply[0] == 'S' || reply[0] == 'T') && ts_decode_hex(reply + 1, &signal, 1) ? signal
                                                                                        : -1;
}

static bool expect_ok(struct ts_remote *remote)
{
    return g_str_equal(reply_of(remote), "OK") || ts_stub_refuse_reply(&remote->stub);
}

static bool fetch(struct ts_remote *remote, uint32_t address, void *out, size_t size)
{
    if (!ASK(remote, "m%" PRIx32 ",%zx", address, size) || is_error(reply_of(remote)))
        return false;
    /* A stub may give only the part that it can read. */
    size_t length = remote->stub.reply->len;
    if (!length || length % 2 || length > 2 * size ||
        !ts_decode_hex(reply_of(remote), out, length / 2))
        return ts_stub_refuse_reply(&remote->stub);
    return length == 2 * size;
}

/* Reading a peripheral may change it, so a wild pointer must not lead there. Of the processor's own
 * registers, only those of the system control block are read, one at a time. */
static uint32_t block_size_at(const struct ts_remote *remote, uint32_t address)
{
    enum { REGION_SHIFT = 29, PERIPHERALS = 2, FIRST_DEVICES = 5 };
    const uint32_t control_block = 0xe000ed00, control_block_size = 0x238;
    uint32_t region = address >> REGION_SHIFT;
    if (!ts_is_cortex_m(remote->image->abi) || (region != PERIPHERALS && region < FIRST_DEVICES))
        return remote->block_size;
    if (address - control_block < control_block_size)
        return WORD;
    /* Boards have memory among the external devices, but none among the others. */
    return region == PERIPHERALS || address >= 0xe0000000 ? 0 : remote->block_size;
}

/* NULL if it cannot be read. */
static const uint8_t *block_at(struct ts_remote *remote, uint32_t start, uint32_t size)
{
    void *key = GUINT_TO_POINTER(start | (size == WORD)), *block;
    if (!g_hash_table_lookup_extended(remote->blocks, key, NULL, &block)) {
        block = g_malloc(size);
        if (!fetch(remote, start, block, size))
            g_clear_pointer(&block, g_free);
        g_hash_table_insert(remote->blocks, key, block);
    }
    return block;
}

static bool read_memory(struct ts_target *target, uint32_t address, void *out, size_t size)
{
    struct ts_remote *remote = (struct ts_remote *)target;
    for (uint8_t *next = out; size;) {
        uint32_t unit = block_size_at(remote, address);
        const uint8_t *block = unit ? block_at(remote, address & -unit, unit) : NULL;
        if (!block && unit > WORD) /* The memory may end inside the block. */
            block = block_at(remote, address & -WORD, unit = WORD);
        if (!block)
            return false;
        uint32_t part = (uint32_t)MIN(size, unit - address % unit);
        memcpy(next, block + address % unit, part);
        next += part, address += part, size -= part;
    }
    return true;
}

/* A stub writes "xx" for what it does not have. */
static bool take_register(struct ts_remote *remote, struct ts_remote_register *reg,
                          const char *text)
{
    uint8_t bytes[WORD] = {0};
    reg->fetched = true;
    reg->known = ts_decode_hex(text, bytes, WORD);
    reg->value = (uint32_t)ts_load(bytes, WORD, false);
    return reg->known || !*text || *text == 'x' || is_error(text) ||
           ts_stub_refuse_reply(&remote->stub);
}

static bool read_register(struct ts_remote *remote, unsigned ours, uint32_t *out)
{
    struct ts_remote_register *reg = &remote->registers[ours];
    if (reg->exists && !reg->fetched && ASK(remote, "p%" PRIx32, reg->number))
        take_register(remote, reg, reply_of(remote));
    *out = reg->value;
    return reg->fetched && reg->known;
}

static bool write_register(struct ts_remote *remote, unsigned ours, uint32_t value)
{
    return ASK(remote, "P%" PRIx32 "=%08" PRIx32, remote->registers[ours].number,
               GUINT32_SWAP_LE_BE(value)) &&
           expect_ok(remote);
}

static bool write_word(struct ts_remote *remote, uint32_t address, uint32_t value)
{
    return ASK(remote, "M%" PRIx32 ",4:%08" PRIx32, address, GUINT32_SWAP_LE_BE(value)) &&
           expect_ok(remote);
}

/* `mrs r0, psp`, as a word in memory. */
static const uint32_t mrs_r0_psp = 0x8009f3ef;

/* Runs one instruction at `address`. A processor that waits for an interrupt runs none. */
static bool step_at(struct ts_remote *remote, uint32_t address)
{
    enum { XPSR_THUMB = 1 << 24 };
    uint32_t pc;
    if (!write_register(remote, TS_FIRST_CONTROL + TS_XPSR, XPSR_THUMB) ||
        !write_register(remote, TS_TARGET_PC, address) || !ts_stub_send(&remote->stub, "s"))
        return false;
    if (!ts_stub_has_news(&remote->stub, MIN(remote->stub.timeout, 0.5)))
        ts_stub_interrupt(&remote->stub);
    remote->registers[TS_TARGET_PC].fetched = remote->registers[0].fetched = false;
    return ts_stub_receive(&remote->stub) && read_register(remote, TS_TARGET_PC, &pc) &&
           pc == address + WORD;
}

/* The address of the firmware's own such instruction, or 0. */
static uint32_t find_read_of_psp(const struct ts_image *image)
{
    const uint32_t wanted = GUINT32_TO_LE(mrs_r0_psp);
    for (const struct ts_segment *segment = image->segments;
         segment < image->segments + image->segment_count; segment++) {
        const uint8_t *found = memmem(segment->bytes, segment->size, &wanted, sizeof wanted);
        if (found && segment->executable && (found - segment->bytes) % 2 == 0)
            return (uint32_t)(segment->address + (uint64_t)(found - segment->bytes));
    }
    return 0;
}

/* QEMU before 8.0 does not give psp. So it is made to run `mrs r0, psp`, which it does with its
 * interrupts and timers held, and then all is put back. */
static void fetch_psp_from_qemu(struct ts_remote *remote, struct ts_remote_register *psp)
{
    uint32_t r0, pc, xpsr, word = 0, address = find_read_of_psp(remote->image);
    psp->fetched = true;
    psp->known = false;
    if (!read_register(remote, 0, &r0) || !read_register(remote, TS_TARGET_PC, &pc) ||
        !read_register(remote, TS_FIRST_CONTROL + TS_XPSR, &xpsr) || !(xpsr & TS_XPSR_EXCEPTION))
        return;
    if (!address || !ts_target_word(&remote->target, address, &word) || word != mrs_r0_psp)
        address = pc;
    if (!ts_target_word(&remote->target, address, &word))
        return;
    bool patches = word != mrs_r0_psp;
    psp->known = (!patches || write_word(remote, address, mrs_r0_psp)) &&
                 step_at(remote, address) && read_register(remote, 0, &psp->value);
    if (patches)
        write_word(remote, address, word);
    write_register(remote, 0, r0);
    write_register(remote, TS_TARGET_PC, pc);
    write_register(remote, TS_FIRST_CONTROL + TS_XPSR, xpsr);
}

static bool read_control(struct ts_target *target, enum ts_control control, uint32_t *out)
{
    struct ts_remote *remote = (struct ts_remote *)target;
    struct ts_remote_register *reg = &remote->registers[TS_FIRST_CONTROL + control];
    if (control == TS_PSP && remote->is_qemu && !reg->exists && !reg->fetched)
        fetch_psp_from_qemu(remote, reg);
    return read_register(remote, TS_FIRST_CONTROL + control, out);
}

static bool read_general_registers(struct ts_remote *remote)
{
    const struct ts_abi *abi = remote->image->abi;
    if (!ASK(remote, "g"))
        return false;
    if (is_error(reply_of(remote)))
        return ts_stub_fail(&remote->stub,
                            "the stub cannot read the registers (%.20s). Check that "
                            "the target has power",
                            reply_of(remote));
    for (struct ts_remote_register *reg = remote->registers;
         reg < remote->registers + TS_TARGET_REGISTERS; reg++) {
        reg->fetched = false;
        if (reg->exists && 2 * ((uint64_t)reg->offset + WORD) <= remote->stub.reply->len)
            take_register(remote, reg, reply_of(remote) + 2 * (size_t)reg->offset);
    }
    if (!remote->registers[abi->sp].fetched)
        return ts_stub_refuse_reply(&remote->stub);
    g_hash_table_remove_all(remote->blocks);
    ts_registers_init(&remote->target.registers, abi);
    uint32_t value;
    for (unsigned ours = 0; ours <= TS_TARGET_PC; ours++)
        if (read_register(remote, ours, &value))
            ts_target_set_register(&remote->target, abi, ours, value);
    return (read_register(remote, abi->sp, &value) &&
            read_register(remote, TS_TARGET_PC, &value)) ||
           ts_stub_fail(&remote->stub, "the stub does not give the pc and sp");
}

static char *fetch_description(void *context, const char *name)
{
    enum { PART = 0x3f0 };
    struct ts_remote *remote = context;
    g_autoptr(GString) text = g_string_new("");
    if (strpbrk(name, "$#*}"))
        return NULL;
    while (text->len < MAX_DESCRIPTION_SIZE &&
           ASK(remote, "qXfer:features:read:%s:%zx,%x", name, (size_t)text->len, PART)) {
        const char *reply = reply_of(remote);
        if (reply[0] != 'l' && (reply[0] != 'm' || !reply[1]))
            break;
        g_string_append(text, reply + 1);
        if (reply[0] == 'l')
            return g_strdup(text->str);
    }
    ts_stub_refuse_reply(&remote->stub);
    return NULL;
}

static int compare_numbers(const void *a, const void *b)
{
    const struct ts_described_register *x = a, *y = b;
    return (x->number > y->number) - (x->number < y->number);
}

static bool read_description(struct ts_remote *remote)
{
    const struct ts_abi *abi = remote->image->abi;
    g_autoptr(GError) error = NULL;
    g_autofree char *xml = fetch_description(remote, "target.xml");
    g_autoptr(GArray) described =
        xml ? ts_parse_description(abi, xml, fetch_description, remote, &error) : NULL;
    if (!described)
        return xml &&
               ts_stub_fail(&remote->stub, "its target description is damaged: %s", error->message);
    g_array_sort(described, compare_numbers);
    uint32_t offset = 0;
    for (guint i = 0; i < described->len; i++) {
        const struct ts_described_register *reg =
            &g_array_index(described, struct ts_described_register, i);
        if (reg->ours >= 0 && reg->size == WORD && !remote->registers[reg->ours].exists)
            remote->registers[reg->ours] = (struct ts_remote_register){
                .exists = true, .number = reg->number, .offset = offset};
        offset += reg->size;
    }
    return (remote->registers[abi->link].exists && remote->registers[TS_TARGET_PC].exists) ||
           ts_stub_fail(&remote->stub, "the firmware is for %s, and the target is not", abi->name);
}

/* The numbers that gdb takes when a stub describes nothing. */
static void assume_description(struct ts_remote *remote)
{
    enum { ARM_STATUS = 25, FIRST_CSR = 65 };
    static const uint16_t others[TS_CONTROL_COUNT] = {[TS_MSCRATCH] = FIRST_CSR + 0x340,
                                                      [TS_MEPC] = FIRST_CSR + 0x341,
                                                      [TS_MCAUSE] = FIRST_CSR + 0x342,
                                                      [TS_MTVAL] = FIRST_CSR + 0x343,
                                                      [TS_XPSR] = ARM_STATUS};
    const struct ts_abi *abi = remote->image->abi;
    unsigned pc = (unsigned)__builtin_ctzll(ts_system_registers(abi));
    for (unsigned number = 0; number <= pc; number++)
        remote->registers[number == pc ? TS_TARGET_PC : number] = (struct ts_remote_register){
            .exists = number != abi->vector_length, .number = number, .offset = number * WORD};
    for (unsigned i = 0; i < TS_CONTROL_COUNT; i++)
        remote->registers[TS_FIRST_CONTROL + i] = (struct ts_remote_register){
            .exists = others[i], .number = others[i], .offset = UINT32_MAX};
}

static bool has_exited(const struct ts_remote *remote)
{
    return *reply_of(remote) == 'W' || *reply_of(remote) == 'X';
}

enum ts_halt ts_remote_halt(struct ts_remote *remote)
{
    /* A stub ignores this if the target has stopped already. */
    if (!ts_stub_interrupt(&remote->stub) || !ts_stub_receive(&remote->stub))
        return TS_HALT_FAILED;
    int signal = stop_signal(reply_of(remote));
    remote->running = false;
    if (has_exited(remote))
        return TS_HALT_EXITED;
    if ((signal < 0 && !ts_stub_refuse_reply(&remote->stub)) || !read_general_registers(remote))
        return TS_HALT_FAILED;
    return signal == SIGNAL_TRAP ? TS_HALTED_ITSELF : TS_HALTED;
}

bool ts_remote_resume(struct ts_remote *remote)
{
    remote->running =
        ts_stub_send(&remote->stub, "c") && ts_stub_await_acknowledgement(&remote->stub);
    return remote->running;
}

/* pyOCD reports its own halt as a trap, but leaves the reason in the debug fault status register.
 */
static bool was_halted_by_request(struct ts_remote *remote, int signal)
{
    enum { DFSR_HALTED = 1 };
    const uint32_t dfsr_address = 0xe000ed30;
    uint32_t dfsr;
    return signal == SIGNAL_INTERRUPT ||
           (ts_is_cortex_m(remote->image->abi) &&
            ts_target_word(&remote->target, dfsr_address, &dfsr) && dfsr == DFSR_HALTED);
}

/* Stubs halt the target when we connect. QEMU then sends a stop reply if it was running. The others
 * tell only why it is halted, so there a target that someone else interrupted counts as running. */
static bool greet(struct ts_remote *remote)
{
    if (!ASK(remote, "qSupported:xmlRegisters=arm"))
        return false;
    remote->leave_running = stop_signal(reply_of(remote)) >= 0;
    if (remote->leave_running && !ts_stub_receive(&remote->stub))
        return false;
    const char *packet_size = strstr(reply_of(remote), "PacketSize=");
    uint64_t largest = packet_size ? g_ascii_strtoull(strchr(packet_size, '=') + 1, NULL, 16) : 0;
    while (largest && remote->block_size > WORD && 2 * remote->block_size + WORD > largest)
        remote->block_size /= 2;
    bool has_description = strstr(reply_of(remote), "qXfer:features:read+");
    remote->is_qemu =
        ASK(remote, "qqemu.sstepbits") && g_str_has_prefix(reply_of(remote), "ENABLE=");
    if (!has_description)
        assume_description(remote);
    if ((has_description && !read_description(remote)) || !ASK(remote, "?"))
        return false;
    int signal = stop_signal(reply_of(remote));
    if (signal < 0)
        return ts_stub_refuse_reply(&remote->stub);
    if (signal == SIGNAL_NONE) {
        remote->leave_running = true;
        return ts_remote_halt(remote) <= TS_HALTED_ITSELF ||
               ts_stub_fail(&remote->stub, "the target has exited");
    }
    remote->leave_running |= !remote->is_qemu && was_halted_by_request(remote, signal);
    return read_general_registers(remote);
}

bool ts_check_remote_options(struct ts_remote_options *options, const char *leave, GError **error)
{
    enum { LONGEST_TIMEOUT = 3600 };
    if (leave && !g_str_equal(leave, "running") && !g_str_equal(leave, "halted"))
        return ts_fail(error, "--leave takes running or halted, not \"%s\"", leave);
    options->leave = !leave          ? TS_LEAVE_AS_FOUND
                     : *leave == 'r' ? TS_LEAVE_RUNNING
                                     : TS_LEAVE_HALTED;
    return (options->timeout >= 0 && options->timeout <= LONGEST_TIMEOUT) ||
           ts_fail(error, "--timeout takes up to %d seconds", LONGEST_TIMEOUT);
}

struct ts_remote *ts_remote_open_descriptor(int descriptor, const struct ts_remote_options *options,
                                            const struct ts_image *image, GError **error)
{
    struct ts_remote *remote = g_new0(struct ts_remote, 1);
    remote->target.read = read_memory;
    remote->target.read_control = read_control;
    remote->image = image;
    remote->blocks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    remote->block_size = LARGEST_BLOCK;
    ts_stub_init(&remote->stub, descriptor, options->address,
                 options->timeout ?: TS_DEFAULT_STUB_TIMEOUT);
    bool greeted = greet(remote);
    if (options->leave != TS_LEAVE_AS_FOUND)
        remote->leave_running = options->leave == TS_LEAVE_RUNNING;
    if (greeted && !remote->stub.error)
        return remote;
    ts_remote_close(remote, error);
    return NULL;
}

struct ts_remote *ts_remote_open(const struct ts_remote_options *options,
                                 const struct ts_image *image, GError **error)
{
    int descriptor =
        ts_stub_connect(options->address, options->timeout ?: TS_DEFAULT_STUB_TIMEOUT, error);
    return descriptor < 0 ? NULL : ts_remote_open_descriptor(descriptor, options, image, error);
}

bool ts_remote_close(struct ts_remote *remote, GError **error)
{
    GError *failure = g_steal_pointer(&remote->stub.error);
    /* Even a stub that has failed may still take this. */
    if (failure && remote->leave_running)
        ts_stub_send(&remote->stub, "c");
    else if (remote->leave_running && !remote->running)
        ts_remote_resume(remote);
    else if (!failure && !remote->leave_running && remote->running)
        ts_remote_halt(remote);
    failure = failure ?: g_steal_pointer(&remote->stub.error);
    if (failure)
        g_propagate_error(error, failure);
    ts_stub_deinit(&remote->stub);
    g_hash_table_unref(remote->blocks);
    g_free(remote);
    return !failure;
}
