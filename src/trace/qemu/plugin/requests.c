#include "trace/qemu/plugin/requests.h"

#include "trace/client_requests.h"
#include "trace/qemu/plugin/guest.h"
#include "trace/qemu/plugin/writer.h"

#include <glib.h>

enum { MARKER_LENGTH = 5, LONGEST_MARKER = 20, LONGEST_PREPARATION = 128 };

/* Four rotations that add up to a whole turn, and an instruction that does nothing. Each is a
 * number in the program's byte order, so Thumb's have their second half first. */
static const struct request_marker {
    const char *emulator;
    uint8_t sizes[2]; /* Of a rotation, and of the last. */
    uint32_t instructions[MARKER_LENGTH];
} markers[] = {
    {"i386", {3, 2}, {0x03c7c1, 0x0dc7c1, 0x1dc7c1, 0x13c7c1, 0xdb87}},
    {"x86_64", {4, 3}, {0x03c7c148, 0x0dc7c148, 0x3dc7c148, 0x33c7c148, 0xdb8748}},
    {"arm", {4, 4}, {0xe1a0c1ec, 0xe1a0c6ec, 0xe1a0ceec, 0xe1a0c9ec, 0xe18aa00a}},
    {"arm", {4, 4}, {0x0cfcea4f, 0x3c7cea4f, 0x7c7cea4f, 0x4cfcea4f, 0x0a0aea4a}},
    {"aarch64", {4, 4}, {0x93cc0d8c, 0x93cc358c, 0x93cccd8c, 0x93ccf58c, 0xaa0a014a}},
    {"ppc", {4, 4}, {0x5400183e, 0x5400683e, 0x5400e83e, 0x5400983e, 0x7c210b78}},
    {"ppc64", {4, 4}, {0x78001800, 0x78006800, 0x7800e802, 0x78009802, 0x7c210b78}},
    {"riscv64", {4, 4}, {0x00305013, 0x00d05013, 0x03305013, 0x03d05013, 0x00a56533}},
};

static TS_THREAD_LOCAL uint64_t words; /* Where a request's number was stored last, or 0. */

static bool is_request(uint64_t word)
{
    return word >= TS_CLIENT_DUMP && word <= TS_CLIENT_STOP;
}

static void on_store(unsigned cpu G_GNUC_UNUSED, uint32_t info, uint64_t address,
                     void *unused G_GNUC_UNUSED)
{
    const struct ts_abi *abi = ts_guest_abi;
    const uint8_t *stored =
        (const uint8_t *)((uintptr_t)(address & abi->address_mask) + ts_guest_displacement);
    if (qemu_plugin_mem_is_store(info) &&
        1U << qemu_plugin_mem_size_shift(info) >= abi->word_size &&
        is_request(ts_load(stored, abi->word_size, abi->big_endian)))
        words = address;
}

static void on_marker(unsigned cpu G_GNUC_UNUSED, void *next_index)
{
    uint64_t request = words ? ts_guest_word(words) : 0;
    if (request == TS_CLIENT_DUMP_AT) {
        g_autofree char *label = ts_guest_string(ts_guest_word(words + ts_guest_abi->word_size));
        ts_write_value(TS_EVENT_LABEL, label ? ts_write_text(label) : 0);
    }
    if (is_request(request))
        ts_write_value(TS_EVENT_REQUEST, (uint64_t)GPOINTER_TO_UINT(next_index) << 32 | request);
    words = 0;
}

static size_t encode(const struct request_marker *marker, uint8_t *out)
{
    size_t size = 0;
    for (unsigned i = 0; i < MARKER_LENGTH; i++)
        for (unsigned byte = 0, count = marker->sizes[i + 1 == MARKER_LENGTH]; byte < count; byte++)
            out[size++] = (uint8_t)(marker->instructions[i] >>
                                    8 * (ts_guest_abi->big_endian ? count - 1 - byte : byte));
    return size;
}

/* For a marker that ends at `end`. */
static void watch(const struct qemu_plugin_tb *block, const struct ts_block_record *record,
                  uint64_t end)
{
    uint64_t address = record->address;
    for (unsigned i = 0; i < record->count && address < end; i++) {
        struct qemu_plugin_insn *instruction = qemu_plugin_tb_get_insn(block, i);
        address += record->lengths[i];
        if (address == end)
            qemu_plugin_register_vcpu_insn_exec_cb(instruction, on_marker, QEMU_PLUGIN_CB_NO_REGS,
                                                   GUINT_TO_POINTER(i + 1));
        else if (end - address <= LONGEST_PREPARATION)
            qemu_plugin_register_vcpu_mem_cb(instruction, on_store, QEMU_PLUGIN_CB_NO_REGS,
                                             QEMU_PLUGIN_MEM_RW, NULL);
    }
}

void ts_watch_requests(const struct qemu_plugin_tb *block, const struct ts_block_record *record)
{
    /* A block that a page or its own length cuts short may have only part of a request. */
    uint8_t copy[TS_GUEST_PAGE];
    uint64_t start = record->address - LONGEST_MARKER;
    size_t size = LONGEST_MARKER + (record->transfer ? 0 : LONGEST_PREPARATION);
    for (unsigned i = 0; i < record->count; i++)
        size += record->lengths[i];
    const uint8_t *code = (const uint8_t *)((uintptr_t)start + ts_guest_displacement);
    if (start / TS_GUEST_PAGE != (start + size - 1) / TS_GUEST_PAGE) {
        if (!ts_guest_read(start, copy, 1))
            start = record->address;
        size = ts_guest_read(start, copy, MIN(size, sizeof copy));
        code = copy;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(markers); i++) {
        uint8_t bytes[LONGEST_MARKER];
        if (!g_str_has_prefix(ts_guest_abi->qemu, markers[i].emulator))
            continue;
        size_t length = encode(&markers[i], bytes);
        for (const uint8_t *at = code;
             (at = memmem(at, (size_t)(code + size - at), bytes, length));) {
            at += length;
            watch(block, record, start + (uint64_t)(at - code));
        }
    }
}
