/* Registers, memory and rules to a stack, one frame at a time, with the reason why it ended. */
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

enum ts_stack_end {
    TS_END_NOT_YET,
    TS_END_ROOT,
    TS_END_COROUTINE,
    TS_CUT_MEMORY,     /* A word of the stack could not be read. */
    TS_CUT_NO_CODE,    /* The bytes of the code are not to be had. */
    TS_CUT_NO_RULE,    /* No source says where the caller is. */
    TS_CUT_DISPUTED,   /* The sources disagree. */
    TS_CUT_REGISTER,   /* The rule needs a register whose value is not known. */
    TS_CUT_BAD_RETURN, /* The return address was disproved. */
    TS_CUT_DEPTH,      /* Over TS_MAX_FRAMES. */
    TS_CUT_ARENA,      /* The analysis ran out of memory. */
};

enum { TS_MAX_FRAMES = 1 << 22, TS_MAX_TAIL_CALLERS = 8 };

struct ts_unwinder {
    /* Of the latest physical frame. */
    struct ts_registers registers;
    const struct ts_site *site;
    const struct ts_module *module;
    struct ts_pc pc;

    enum ts_stack_end end;
    uint64_t unreadable; /* After TS_CUT_MEMORY, the address. */

    /* Private. */
    struct ts_space *space;
    bool want_tail_callers, frame_due;
    const struct ts_environment *unstacking; /* Set at a TS_FRAME_EXCEPTION. */
    uint64_t unread; /* Registers that are unknown because memory could not be read. */
    uint32_t depth, descents, standstill;
    unsigned tail_count;
    struct ts_frame tails[TS_MAX_TAIL_CALLERS];
};

/* `registers->pc` is an interrupted pc unless `is_return`. */
void ts_unwinder_init(struct ts_unwinder *unwinder, struct ts_space *space,
                      const struct ts_registers *registers, bool is_return, bool want_tail_callers);

/* Gives the next frame, leaf first. False when there are no more: `end` then says why. */
bool ts_unwind_next(struct ts_unwinder *unwinder, struct ts_frame *out);

struct ts_plain_step {
    const struct ts_rule *rule; /* All that it saves is in its frame. */
    uint64_t cfa;
};

/* Passes over steps that the caller knows to hold, and whose frames it has. They raise sp, and lead
 * from the physical frame that was given last to the return address `pointer`. */
void ts_unwinder_skip(struct ts_unwinder *unwinder, const struct ts_plain_step *steps,
                      unsigned count, uint64_t pointer);

/* A few words, such as "no rule": the REASON in [cut: REASON]. */
const char *ts_stack_end_name(enum ts_stack_end end);

/* The rule for a frame that has made its frame record. */
const struct ts_rule *ts_frame_pointer_rule(const struct ts_abi *abi,
                                            struct ts_rule_buffer *buffer);

enum ts_proof { TS_UNKNOWN, TS_PROVED, TS_DISPROVED };

/* For chains that someone else collected: whether `return_address` can be the return address of
 * the function that holds `callee`. Both are running addresses. */
enum ts_proof ts_check_link(struct ts_space *space, struct ts_pc callee, uint64_t return_address);
