/* The libraries that came with the program. Those are never unloaded, so what is learnt of them
 * needs no checking. Only glibc unloads any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* For the library with this bias. False is always a safe answer, and is the one given until this
 * library's constructor has run. */
bool ts_loaded_at_startup(uintptr_t bias);
