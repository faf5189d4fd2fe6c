/* Changes to an assembler source. Where they can, they leave its own lines as they are. */
#pragma once

#include "audit/assembly.h"

/* A list of changes, which take effect in the order of the text. */
GArray *ts_edits_create(void);
void ts_edit_before(GArray *edits, const struct ts_assembly *assembly, size_t index,
                    const char *directive);
void ts_edit_after(GArray *edits, const struct ts_assembly *assembly, size_t index,
                   const char *directive);
void ts_edit_at_start(GArray *edits, const struct ts_assembly *assembly, const char *directive);
void ts_edit_remove(GArray *edits, const struct ts_assembly *assembly, size_t index);

/* Puts `text` in the place of the bytes from `start` to `end`. */
void ts_edit_replace(GArray *edits, size_t start, size_t end, const char *text);

/* Whether some change is inside those bytes, and not just beside them. */
bool ts_edits_touch(const GArray *edits, size_t start, size_t end);

GString *ts_edits_apply(GArray *edits, const struct ts_assembly *assembly);
