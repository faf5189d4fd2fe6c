/* The one step that turns addresses into functions, source lines and inlined frames. */
#pragma once

#include "profile/profile.h"

/* Names every raw location, and takes PLT stubs that are not leaves out of the stacks. It may
 * renumber nodes, so call it once all else has been added.
 *
 * A module with no `binary` is looked for under `sysroot`, which may be NULL, and must have the
 * build-id that was recorded. One that cannot be had gets names of the form FILE+0xADDRESS. */
void ts_profile_name(struct ts_profile *profile, const char *sysroot);

/* Likewise, where the binaries that the modules have borrowed will last until it is written. */
void ts_profile_name_and_keep_binaries(struct ts_profile *profile, const char *sysroot);

/* For a saved profile: names afresh the locations of each module that is under `sysroot` with the
 * recorded build-id. The others keep their names. */
void ts_profile_rename(struct ts_profile *profile, const char *sysroot);

/* Opens a module's file, if one with its build-id is to be had. */
struct ts_binary *ts_profile_find_binary(const struct ts_profile *profile, uint32_t module,
                                         const char *sysroot, GError **error);
