/* Rules for code that a program writes as it runs, from its bytes. */
#pragma once

#include "base/reserve.h"
#include "core/unwind/unwind.h"

#include <glib.h>

/* How runtimes see the program whose stack is being walked. */
struct ts_program_view {
    struct ts_space *space;
    struct ts_arenas *arenas;
    void *context;
    /* The executable mapping that holds `address`, or NULL. */
    const struct ts_module *(*mapping_at)(void *context, uint64_t address, struct ts_range *range);
    /* Returns how many bytes there were. Sets `*is_late`, unless that is NULL, if they come from a
     * process that has run on since the sample. */
    size_t (*read)(void *context, uint64_t address, void *out, size_t size, bool *is_late);
};

struct ts_generated_code {
    struct ts_program_view view;
    struct ts_rule_buffer rule;    /* For the rule of the frame at hand. */
    const struct ts_code *watched; /* A file that a runtime has found its own code in, or NULL. */
    gint64 now;                    /* 0 until this walk has asked for the time. */

    /* Private. */
    GHashTable *sites; /* By pc. */
    uint8_t *window;
};

void ts_generated_code_init(struct ts_generated_code *code, const struct ts_program_view *view);
void ts_generated_code_deinit(struct ts_generated_code *code);

/* What following the code at the unwinder's pc to its returns proves, or NULL. `was_read` may be
 * NULL. */
const struct ts_rule *ts_generated_code_rule(struct ts_generated_code *code,
                                             const struct ts_unwinder *unwinder, bool *was_read);

/* The rule for a frame that has made its frame record, in code->rule. */
const struct ts_rule *ts_generated_code_frame_record(struct ts_generated_code *code);
