/* For assembly. gs points to a thread's struct ts_bank, which ends with its counters.
 * shared.h checks these against the structures. */
#pragma once

#define TS_GS_SYSTEM_CALLS 0
#define TS_GS_R11 256
#define TS_GS_R10 264
#define TS_GS_RCX 272
#define TS_GS_RAX 280
#define TS_GS_BORROWED 288
#define TS_GS_RDX 296
#define TS_GS_KEY 304
#define TS_GS_TARGET 312
#define TS_GS_NEXT 320
#define TS_GS_THREAD 328
#define TS_GS_RSEQ 336
#define TS_GS_OPERAND 344
#define TS_GS_MAYBE_COPIED 348
#define TS_GS_SCRATCH 352
#define TS_GS_SP 368
#define TS_GS_REPEAT 376
#define TS_GS_FS 384
#define TS_GS_COUNTERS 392
#define TS_GS_TOP 392
#define TS_GS_LIMIT 400
#define TS_GS_NEWEST 408
#define TS_GS_CONTEXT 412
#define TS_GS_CLOCK 416
#define TS_GS_CONTEXT_START 520
#define TS_GS_RECENT 632

#define TS_WIDEST 13

#define TS_THREAD_STOP_WANTED 0

#define TS_FRAME_SP 0
#define TS_FRAME_RETURN_ADDRESS 8
#define TS_FRAME_RESUME 16
#define TS_FRAME_NEWEST 24
#define TS_FRAME_CONTEXT 28
#define TS_FRAME_SIZE 32

#define TS_ACTIVATION_ARC 0
#define TS_ACTIVATION_OLDER 4
#define TS_ACTIVATION_START 16
#define TS_ARC_COSTS 8

/* A return's key is the cell of its block plus this. */
#define TS_RETURN_KEY 1
