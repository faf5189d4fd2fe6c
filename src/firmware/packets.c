#include "firmware/packets.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { MAX_RETRIES = 3, QUOTED = 40 };

/* -1 with errno set. The send timeout also bounds connect. */
static int connect_to(const struct sockaddr *address, socklen_t size, double timeout)
{
    int descriptor = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    gint64 microseconds = (gint64)(timeout * G_USEC_PER_SEC);
    struct timeval limit = {microseconds / G_USEC_PER_SEC, microseconds % G_USEC_PER_SEC};
    if (descriptor < 0)
        return -1;
    setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (!connect(descriptor, address, size))
        return descriptor;
    int cause = errno == EINPROGRESS ? ETIMEDOUT : errno;
    close(descriptor);
    errno = cause;
    return -1;
}

static int connect_to_path(const char *path, double timeout)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    errno = ENAMETOOLONG;
    return g_strlcpy(address.sun_path, path, sizeof address.sun_path) < sizeof address.sun_path
               ? connect_to((struct sockaddr *)&address, sizeof address, timeout)
               : -1;
}

int ts_stub_connect(const char *address, double timeout, GError **error)
{
    const char *colon = strrchr(address, ':'), *cause = NULL;
    int descriptor = -1;
    if (strchr(address, '/') || g_file_test(address, G_FILE_TEST_EXISTS)) {
        descriptor = connect_to_path(address, timeout);
        cause = g_strerror(errno);
    } else if (!colon || !g_ascii_string_to_unsigned(colon + 1, 10, 1, UINT16_MAX, NULL, NULL)) {
        (void)ts_fail(error,
                      "%s: --remote takes HOST:PORT, such as localhost:3333, or a socket's path",
                      address);
        return -1;
    } else {
        bool bracketed = address[0] == '[' && colon[-1] == ']';
        g_autofree char *host = g_strndup(address + bracketed, colon - address - 2 * bracketed);
        struct addrinfo *found = NULL;
        int failure = getaddrinfo(*host ? host : NULL, colon + 1,
                                  &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
        cause = gai_strerror(failure);
        for (struct addrinfo *each = found; each && descriptor < 0; each = each->ai_next) {
            descriptor = connect_to(each->ai_addr, each->ai_addrlen, timeout);
            cause = g_strerror(errno);
        }
        if (found)
            freeaddrinfo(found);
    }
    if (descriptor < 0)
        (void)ts_fail(
            error,
            "%s: cannot connect: %s. Start a gdb stub there: openocd, pyocd gdbserver, or "
            "QEMU with -gdb",
            address, cause);
    return descriptor;
}

void ts_stub_init(struct ts_stub *stub, int descriptor, const char *name, double timeout)
{
    *stub = (struct ts_stub){.descriptor = descriptor,
                             .name = g_strdup(name),
                             .timeout = timeout,
                             .reply = g_string_new(""),
                             .sent = g_string_new("")};
}

void ts_stub_deinit(struct ts_stub *stub)
{
    close(stub->descriptor);
    g_free(stub->name);
    g_clear_error(&stub->error);
    g_string_free(stub->reply, true);
    g_string_free(stub->sent, true);
}

bool ts_stub_fail(struct ts_stub *stub, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = ts_printable_format(format, arguments);
    va_end(arguments);
    return !stub->error && ts_fail(&stub->error, "%s: %s", stub->name, message);
}

/* The length of the latest request, as far as a message quotes it. It starts after the '$'. */
static int quoted_length(const struct ts_stub *stub)
{
    return (int)MIN(strcspn(stub->sent->str + 1, "#"), QUOTED);
}

bool ts_stub_refuse_reply(struct ts_stub *stub)
{
    return ts_stub_fail(stub, "the stub answered \"%.*s\" with \"%.*s\", which makes no sense",
                        quoted_length(stub), stub->sent->str + 1, QUOTED, stub->reply->str);
}

static bool fail_closed(struct ts_stub *stub)
{
    return ts_stub_fail(stub,
                        "the stub closed the connection. If gdb is attached to it, detach that");
}

static bool write_bytes(struct ts_stub *stub, const char *bytes, size_t size)
{
    while (size && !stub->error) {
        ssize_t written = send(stub->descriptor, bytes, size, MSG_NOSIGNAL);
        if (written < 0 && errno == EAGAIN)
            return ts_stub_fail(stub, "the stub has taken nothing for %g s", stub->timeout);
        /* Its last words may still be there to read, and then the end is noticed. */
        if (written < 0 && errno != EINTR)
            break;
        bytes += MAX(written, 0);
        size -= (size_t)MAX(written, 0);
    }
    return !stub->error;
}

bool ts_stub_send(struct ts_stub *stub, const char *format, ...)
{
    va_list arguments;
    uint8_t sum = 0;
    g_string_assign(stub->sent, "$");
    va_start(arguments, format);
    g_string_append_vprintf(stub->sent, format, arguments);
    va_end(arguments);
    for (gsize i = 1; i < stub->sent->len; i++)
        sum += (uint8_t)stub->sent->str[i];
    g_string_append_printf(stub->sent, "#%02x", sum);
    return write_bytes(stub, stub->sent->str, stub->sent->len);
}

bool ts_stub_interrupt(struct ts_stub *stub)
{
    g_string_assign(stub->sent, "$^C#");
    return write_bytes(stub, "\3", 1);
}

static gint64 deadline_in(double seconds)
{
    return g_get_monotonic_time() + (gint64)(seconds * G_USEC_PER_SEC);
}

/* False if the time runs out, or the connection has ended. */
static bool fill_buffer(struct ts_stub *stub, gint64 deadline)
{
    while (stub->at == stub->end && !stub->error) {
        gint64 left = MAX(deadline - g_get_monotonic_time(), 0);
        int ready =
            poll(&(struct pollfd){stub->descriptor, POLLIN, 0}, 1, (int)((left + 999) / 1000));
        if (!ready)
            return false;
        ssize_t size = ready < 0 ? -1 : read(stub->descriptor, stub->buffer, sizeof stub->buffer);
        if (size <= 0 && (!size || errno != EINTR))
            return fail_closed(stub);
        stub->at = 0;
        stub->end = (size_t)MAX(size, 0);
    }
    return !stub->error;
}

/* A stub that never stops talking runs out of time too. */
static bool read_byte(struct ts_stub *stub, gint64 deadline, uint8_t *out)
{
    bool is_late = stub->at == stub->end && g_get_monotonic_time() > deadline;
    *out = 0;
    if (is_late || !fill_buffer(stub, deadline))
        return ts_stub_fail(
            stub,
            "no answer to \"%.*s\" in %g s. Check that this is a gdb stub's port and "
            "that gdb is not attached, or raise --timeout",
            quoted_length(stub), stub->sent->str + 1, stub->timeout);
    *out = stub->buffer[stub->at++];
    return true;
}

/* Skips to `wanted`, and sends the request again if the stub asks for that. */
static bool skip_to(struct ts_stub *stub, gint64 deadline, uint8_t wanted)
{
    uint8_t byte;
    for (unsigned retries = 0; read_byte(stub, deadline, &byte) && byte != wanted;) {
        if (byte == '-' && ++retries > MAX_RETRIES)
            return ts_stub_fail(stub,
                                "rejects every request. Check that this is a gdb stub's port");
        if (byte == '-')
            write_bytes(stub, stub->sent->str, stub->sent->len);
    }
    return !stub->error;
}

/* After the '$'. "X*N" repeats X, and '}' escapes a byte. Sets whether the checksum holds. */
static bool read_body(struct ts_stub *stub, gint64 deadline, bool *is_intact)
{
    enum { RUN_BIAS = 29, ESCAPE_BIT = 0x20 };
    GString *reply = g_string_truncate(stub->reply, 0);
    uint8_t byte, previous = 0, sum = 0, stated;
    char digits[3] = "";
    while (read_byte(stub, deadline, &byte) && byte != '#') {
        sum += byte;
        if (previous == '*')
            for (int i = RUN_BIAS; i < byte && reply->len; i++)
                g_string_append_c(reply, reply->str[reply->len - 1]);
        else if (previous == '}')
            g_string_append_c(reply, (char)(byte ^ ESCAPE_BIT));
        else if (byte != '*' && byte != '}')
            g_string_append_c(reply, (char)byte);
        previous = previous == '*' || previous == '}' ? 0 : byte;
        if (reply->len > TS_MAX_PACKET)
            return ts_stub_fail(stub, "sent a packet of over %d bytes", TS_MAX_PACKET);
    }
    *is_intact = read_byte(stub, deadline, (uint8_t *)&digits[0]) &&
                 read_byte(stub, deadline, (uint8_t *)&digits[1]) &&
                 ts_decode_hex(digits, &stated, 1) && stated == sum;
    return !stub->error;
}

bool ts_stub_receive(struct ts_stub *stub)
{
    gint64 deadline = deadline_in(stub->timeout);
    bool is_intact = false;
    for (unsigned retries = 0;
         skip_to(stub, deadline, '$') && read_body(stub, deadline, &is_intact);) {
        if (!is_intact && ++retries > MAX_RETRIES)
            return ts_stub_fail(stub, "its replies keep failing their checksums");
        bool is_output = stub->reply->str[0] == 'O' && stub->reply->str[1] != 'K';
        if (write_bytes(stub, is_intact ? "+" : "-", 1) && is_intact && !is_output)
            return true;
    }
    return false;
}

bool ts_stub_await_acknowledgement(struct ts_stub *stub)
{
    return skip_to(stub, deadline_in(stub->timeout), '+');
}

bool ts_stub_has_news(struct ts_stub *stub, double seconds)
{
    gint64 deadline = deadline_in(seconds);
    while (fill_buffer(stub, deadline) && stub->buffer[stub->at] == '+')
        if (++stub->at == stub->end && g_get_monotonic_time() > deadline)
            return false;
    return stub->error || stub->at < stub->end;
}

bool ts_decode_hex(const char *text, void *out, size_t size)
{
    for (uint8_t *byte = out; size--; text += 2) {
        if (!g_ascii_isxdigit(text[0]) || !g_ascii_isxdigit(text[1]))
            return false;
        *byte++ = (uint8_t)(g_ascii_xdigit_value(text[0]) << 4 | g_ascii_xdigit_value(text[1]));
    }
    return true;
}
