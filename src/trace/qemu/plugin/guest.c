#include "trace/qemu/plugin/guest.h"

#include <glib.h>
#include <sys/uio.h>
#include <unistd.h>

const struct ts_abi *ts_guest_abi;
uintptr_t ts_guest_displacement;

size_t ts_guest_read(uint64_t address, void *out, size_t size)
{
    uintptr_t from = (uintptr_t)(address & ts_guest_abi->address_mask) + ts_guest_displacement;
    size_t first = MIN(size, TS_GUEST_PAGE - from % TS_GUEST_PAGE);
    struct iovec parts[] = {{(void *)from, first}, {(void *)(from + first), size - first}};
    return (size_t)MAX(process_vm_readv(gettid(), &(struct iovec){out, size}, 1, parts, 2, 0), 0);
}

uint64_t ts_guest_word(uint64_t address)
{
    uint8_t bytes[sizeof address] = {0};
    ts_guest_read(address, bytes, ts_guest_abi->word_size);
    return ts_load(bytes, ts_guest_abi->word_size, ts_guest_abi->big_endian);
}

char *ts_guest_string(uint64_t address)
{
    GString *text = g_string_new(NULL);
    char part[256];
    for (size_t size; (size = ts_guest_read(address + text->len, part, sizeof part));) {
        size_t length = strnlen(part, size);
        g_string_append_len(text, part, (gssize)length);
        if (length < size)
            return g_string_free(text, false);
    }
    return g_string_free(text, true);
}
