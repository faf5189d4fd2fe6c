/* The numbers of valgrind/valgrind.h and callgrind.h. All but the first give the program its
 * default answer. */
#pragma once

enum ts_client_request {
    TS_CLIENT_IS_VALGRIND = 0x1001,
    TS_CLIENT_DUMP = 'C' << 24 | 'T' << 16,
    TS_CLIENT_ZERO,
    TS_CLIENT_TOGGLE,
    TS_CLIENT_DUMP_AT,
    TS_CLIENT_START,
    TS_CLIENT_STOP,
};
