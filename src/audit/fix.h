/* Writes the unwind tables and symbols that code lacks. */
#pragma once

#include "audit/subject.h"

#include <stdio.h>

struct ts_fix_result {
    GBytes *output;
    GString *report; /* Lines for the user: what was done, what could not be, and why. */
    bool complete;   /* `check` finds no fault in the result's tables and symbols. */
};

void ts_fix_result_deinit(struct ts_fix_result *result);
typedef struct ts_fix_result ts_fix_result;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_fix_result, ts_fix_result_deinit)

/* The source with directives added. It has been assembled, and its code is the same. */
bool ts_fix_source(const char *path, GBytes *text, const char *compiler, struct ts_fix_result *out,
                   GError **error);

/* The object file with tables, types and sizes added, and the same code. */
bool ts_fix_object(const char *path, GBytes *file, struct ts_fix_result *out, GError **error);

/* A separate debug file, which the report tells the user to install from `destination`. */
bool ts_fix_binary(const char *path, GBytes *file, const char *destination,
                   struct ts_fix_result *out, GError **error);

/* Names the callee-saved registers, if any, that new tables leave out. */
void ts_fix_report_unfollowed(GString *report, const struct ts_abi *abi);

/* Appends one line to a report. */
void ts_fix_report(GString *report, const char *format, ...) G_GNUC_PRINTF(2, 3);
