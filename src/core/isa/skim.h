/* Steps over the commonest instructions some thirty times faster than decoding them. */
#pragma once

#include "core/isa/abi.h"

/* One that does not read the pc, and either leaves sp alone or is a plain push or pop. */
struct ts_skimmed {
    uint64_t destination;
    uint16_t named; /* A bit for each register but sp that it may write. */
    int16_t pushed; /* What it takes from sp. Nothing for a call. */
    uint8_t length;
    uint8_t transfer; /* TS_TRANSFER_NONE, TS_TRANSFER_JUMP or TS_TRANSFER_CALL. */
    bool conditional;
};

enum { TS_SKIM_ROOM = 16 };

/* False if the instruction has to be decoded. It may read TS_SKIM_ROOM bytes. */
typedef bool ts_skimmer(const uint8_t *bytes, uint64_t address, struct ts_skimmed *out);

ts_skimmer ts_x86_64_skim;
