/* Goes through all the functions of a file, on every processor. */
#pragma once

#include "audit/body.h"

struct ts_visitor {
    void *context;
    /* Runs on any thread, so it must use body->subject and change nothing that is shared. */
    void *(*visit)(void *context, struct ts_body *body);
    /* Gets each result that is not NULL, on the caller's thread and in a fixed order. */
    void (*take)(void *context, void *result);
    /* Visit every function, by address, and walk it as the unwinder does. Otherwise those whose
     * entry is certain come first, and one that turns out to be part of another is left out. */
    bool lists_all;
};

void ts_subject_visit(struct ts_subject *subject, const struct ts_visitor *visitor);
