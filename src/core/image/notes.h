/* ELF notes. */
#pragma once

#include "core/base/reader.h"

/* The GNU build-id among `notes`, or NULL. `alignment` is their segment's. */
const uint8_t *ts_build_id_in_notes(struct ts_reader notes, uint64_t alignment, size_t *size);
