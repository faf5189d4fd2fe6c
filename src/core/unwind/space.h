/* The program whose stack is unwound, and the frames of that stack. */
#pragma once

#include "core/rules/rules.h"

/* Code as it is mapped in a program. */
struct ts_module {
    struct ts_code *code; /* NULL if its bytes cannot be had. */
    uint64_t bias;        /* A running address minus the image's. */
    bool jit;             /* Where its code proves nothing, follow the frame pointer. */
    void *owner;          /* For the space's own use. */
};

/* The program whose stack is unwound. */
struct ts_space {
    const struct ts_abi *abi;
    void *context;
    /* NULL where nothing executable is mapped. The result must outlive the frames. */
    const struct ts_module *(*module_at)(void *context, uint64_t address);
    /* Bytes that are at hand, such as a copy of the stack. `read` may move this window. */
    struct ts_table window;
    /* Reads what is outside the window. Optional. */
    bool (*read)(void *context, uint64_t address, void *out, size_t size);
    /* Optional: the running address that `module` has bound in its word at the image address
     * `slot`. With it, calls through a PLT are checked and their tail callers recovered. */
    bool (*bound_to)(void *context, const struct ts_module *module, uint64_t slot, uint64_t *out);
    /* Optional: for an address that is in no module, whether it is certain that no code is there.
     * The mappings of a running program may be behind. */
    bool (*holds_no_code)(void *context, uint64_t address);
    /* Optional: what the environment needs to find exception frames, such as a second sp. */
    void *system_registers;
};

/* False unless the word at `address` is in the window. */
static inline bool ts_window_word(const struct ts_space *space, uint64_t address, uint64_t *out)
{
    const struct ts_abi *abi = space->abi;
    uint64_t offset = address - space->window.address;
    if (offset >= space->window.size || space->window.size - offset < abi->word_size)
        return false;
    *out = abi->word_size == 8 ? ts_load(space->window.bytes + offset, 8, abi->big_endian)
                               : ts_load(space->window.bytes + offset, 4, abi->big_endian);
    return true;
}

enum ts_frame_kind {
    TS_FRAME_PHYSICAL,
    TS_FRAME_SIGNAL,       /* A physical frame: the trampoline that a handler returns to. */
    TS_FRAME_TAIL_CALLER,  /* Certain to have jumped to the frame before. `pc` is its entry. */
    TS_FRAME_TAIL_UNKNOWN, /* Stands for tail callers that exist but cannot be named. No module. */
    TS_FRAME_EXCEPTION,    /* The processor stacked it. `pc` is the value returned to. No module. */
};

struct ts_frame {
    struct ts_pc pc;                /* A running address. */
    const struct ts_module *module; /* NULL if the first pc is in none. */
    uint64_t sp;
    uint8_t kind; /* enum ts_frame_kind */
};

/* One word of the target, from the window or else through `read`. */
static inline bool ts_space_word(struct ts_space *space, uint64_t address, uint64_t *out)
{
    unsigned size = space->abi->word_size;
    uint8_t word[sizeof *out];
    if (ts_window_word(space, address, out))
        return true;
    if (!space->read || !space->read(space->context, address, word, size))
        return false;
    *out = ts_load(word, size, space->abi->big_endian);
    return true;
}
