/* Valgrind's client requests. A marker, which does nothing on a real processor, follows the stores
 * of a request's words, and a register points to those. QEMU 7.2 shows no registers, so the stores
 * just before a marker are watched instead. */
#pragma once

#include "trace/qemu/channel.h"
#include "trace/qemu/plugin/api.h"

/* Adds the callbacks that a block needs, if there is a marker in it or just after it. */
void ts_watch_requests(const struct qemu_plugin_tb *block, const struct ts_block_record *record);
