/* The packets of gdb's remote protocol, over TCP or a Unix socket. */
#pragma once

#include "base/error.h"

#include <stdint.h>

enum { TS_MAX_PACKET = 1 << 16 };

/* The first failure is kept in `error`, and all later calls then fail at once. */
struct ts_stub {
    int descriptor;
    char *name;
    double timeout; /* The seconds that one reply may take. */
    GError *error;
    GString *reply; /* The latest, with its runs and escapes undone. */

    /* Private. */
    GString *sent;
    uint8_t buffer[4096];
    size_t at, end;
};

/* `address` is HOST:PORT, :PORT, or the path of a socket. Gives a descriptor, or -1. */
int ts_stub_connect(const char *address, double timeout, GError **error);

/* Takes over the descriptor. */
void ts_stub_init(struct ts_stub *stub, int descriptor, const char *name, double timeout);
void ts_stub_deinit(struct ts_stub *stub);

/* Keeps "NAME: " and the message as the failure, unless there is one. Always false. */
bool ts_stub_fail(struct ts_stub *stub, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Fails, and quotes the latest request and its reply. */
bool ts_stub_refuse_reply(struct ts_stub *stub);

bool ts_stub_send(struct ts_stub *stub, const char *format, ...) G_GNUC_PRINTF(2, 3);
bool ts_stub_interrupt(struct ts_stub *stub);

/* Waits for the next packet that is not console output. */
bool ts_stub_receive(struct ts_stub *stub);

/* Waits until the stub has acknowledged a packet that has no reply. */
bool ts_stub_await_acknowledgement(struct ts_stub *stub);

/* Whether a packet, or the end of the connection, comes within that time. */
bool ts_stub_has_news(struct ts_stub *stub, double seconds);

/* False unless `text` starts with that many bytes in hexadecimal. */
bool ts_decode_hex(const char *text, void *out, size_t size);
