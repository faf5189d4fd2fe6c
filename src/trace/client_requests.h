/* The numbers of valgrind/callgrind.h. Every request gives the program its default answer. */
#pragma once

enum ts_client_request {
    TS_CLIENT_DUMP = 'C' << 24 | 'T' << 16,
    TS_CLIENT_ZERO,
    TS_CLIENT_TOGGLE,
    TS_CLIENT_DUMP_AT,
    TS_CLIENT_START,
    TS_CLIENT_STOP,
};
