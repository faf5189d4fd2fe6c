/* For assembly. gs points to a thread's struct ts_tally, which ends its struct ts_bank.
 * shared.h checks these against the structures. */
#pragma once

#define TS_GS_SYSTEM_CALLS (-352)
#define TS_GS_R11 (-96)
#define TS_GS_R10 (-88)
#define TS_GS_RCX (-80)
#define TS_GS_RAX (-72)
#define TS_GS_BORROWED (-64)
#define TS_GS_FLAGS (-56)
#define TS_GS_OPERAND (-52)
#define TS_GS_KEY (-48)
#define TS_GS_TARGET (-40)
#define TS_GS_NEXT (-32)
#define TS_GS_THREAD (-24)
#define TS_GS_RSEQ (-16)
#define TS_GS_CLOCK 0
#define TS_GS_TOP 8
#define TS_GS_LIMIT 16
#define TS_GS_NEWEST 24

#define TS_THREAD_STOP_WANTED 0

#define TS_FRAME_SP 0
#define TS_FRAME_RETURN_ADDRESS 8
#define TS_FRAME_RESUME 16
#define TS_FRAME_NEWEST 24
#define TS_FRAME_SIZE 32

#define TS_ACTIVATION_ARC 0
#define TS_ACTIVATION_OLDER 4
#define TS_ACTIVATION_START 8
#define TS_ARC_INCLUSIVE 8

/* A return's key is the cell of its block plus this. */
#define TS_RETURN_KEY 1
