/* The members that a zip file stores uncompressed, which a loader can map in place. Android's
 * libraries are such members. Zip64 is not read. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* What stands between an archive's path and a member's: app.apk!/lib/libapp.so */
#define TS_ZIP_SEPARATOR "!/"

struct ts_zip_member {
    uint64_t offset, size;
    const char *name; /* In the archive's bytes, with no end of its own. */
    size_t name_length;
};

bool ts_zip_member_at(GBytes *archive, uint64_t offset, struct ts_zip_member *out);
bool ts_zip_member_named(GBytes *archive, const char *name, struct ts_zip_member *out);
