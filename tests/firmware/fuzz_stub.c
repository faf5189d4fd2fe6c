/* A stub's replies. An input that starts with '$' is sent as it is. Any other is one reply to a
 * line, and is given its checksums, after those of a greeting if it starts with '+'. */
#include "firmware/remote.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static GString *frame_lines(const char *text, size_t size)
{
    GString *packets = g_string_new("");
    for (size_t at = 0, length; at < size; at += length + 1) {
        uint8_t sum = 0;
        for (length = 0; at + length < size && text[at + length] != '\n'; length++)
            sum += (uint8_t)text[at + length];
        g_string_append_len(g_string_append(packets, "+$"), text + at, (gssize)length);
        g_string_append_printf(packets, "#%02x", sum);
    }
    return packets;
}

static void use(struct ts_remote *remote)
{
    uint32_t word;
    for (unsigned round = 0; round < 2; round++) {
        for (unsigned control = 0; control < TS_CONTROL_COUNT; control++)
            if (ts_target_control(&remote->target, control, &word))
                ts_target_word(&remote->target, word, &word);
        if (!ts_remote_resume(remote) || ts_remote_halt(remote) != TS_HALTED)
            break;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const greetings[] = {"PacketSize=40\nENABLE=1\nT02\n",
                                            "T02\nqXfer:features:read+\n\n"};
    struct ts_image image = {.abi = ts_abi_named(size % 2 ? "cortex-m" : "riscv32")};
    int ends[2];
    if (!size || size > 1 << 14 || socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
        return 0;
    g_autoptr(GString) input = g_string_new_len((const char *)data, (gssize)size);
    if (*data == '+')
        g_string_prepend(g_string_erase(input, 0, 1), greetings[size / 2 % 2]);
    g_autoptr(GString) packets = frame_lines(input->str, input->len);
    const GString *sent = *data == '$' ? input : packets;
    send(ends[1], sent->str, sent->len, MSG_DONTWAIT);
    shutdown(ends[1], SHUT_RDWR);
    struct ts_remote *remote = ts_remote_open_descriptor(
        ends[0], &(struct ts_remote_options){.address = "stub"}, &image, NULL);
    if (remote) {
        use(remote);
        ts_remote_close(remote, NULL);
    }
    close(ends[1]);
    return 0;
}
