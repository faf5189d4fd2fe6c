/* One ELF file, opened: its image for the analysis, with the symbols and unwind tables that it and
 * its debug files hold. Once open, any number of threads may use it at once. */
#pragma once

#include "base/error.h"
#include "core/image/image.h"
#include "symbols/build_id.h"

/* NULL or all zeroes gives the defaults. */
struct ts_binary_options {
    const char *sysroot;  /* Searched before this machine's own folders. May be /proc/PID/root. */
    bool hide_symbols;    /* As if stripped, even of its dynamic symbols. */
    bool hide_tables;     /* As if it had no .eh_frame, .debug_frame or .ARM.exidx. */
    bool no_debug_files;  /* Use only what the file itself holds. */
    bool no_debug_frames; /* Take names from a debug file, but not its .debug_frame. */
    bool offline;         /* Leave debuginfod to ts_binary_for_naming. */
    bool any_machine;     /* Accept an unknown instruction set, whose ABI has no decoder. */
};

struct ts_binary {
    struct ts_image image;
    char *path; /* As it was opened. For a member of an archive, ARCHIVE(MEMBER). */
    char *name; /* The FILE of FILE+0xADDRESS: the last part of the path. */
    struct ts_build_id build_id;
    bool relocatable; /* A .o or .ko file, laid out at addresses of our choice: see object.h. */
    struct ts_binary_parts *parts; /* Private to this folder. */
};

/* The file is mapped. If it is cut short later, what is gone reads as zeroes. */
struct ts_binary *ts_binary_open(const char *path, const struct ts_binary_options *options,
                                 GError **error);

/* It takes over `bytes`. If they are NULL it gives NULL and leaves `error` alone. */
struct ts_binary *ts_binary_open_bytes(GBytes *bytes, const char *path,
                                       const struct ts_binary_options *options, GError **error);

/* Takes a copy of a whole file's bytes, such as the vDSO's. */
struct ts_binary *ts_binary_open_memory(const void *bytes, size_t size, const char *path,
                                        const struct ts_binary_options *options, GError **error);

/* Each ELF member of an archive, or the one file that `path` is. The array destroys them. For a
 * file that is neither, the error's code is ENOEXEC. */
GPtrArray *ts_binary_open_all(const char *path, const struct ts_binary_options *options,
                              GError **error);

/* Opens the file that a recording or a core file knows as `path`: under the sysroot, in place,
 * in perf's build-id cache, or from debuginfod if DEBUGINFOD_URLS is set. "[vdso]" is also looked
 * for as vdso.so in and beside the sysroot, and is this process's own if the ids match. Takes no
 * file whose id differs from `build_id`, or whose ABI differs from `abi`; either may be NULL. The
 * error lists each place tried, and what was wrong there. The name comes from `path`, which may be
 * that of a member of a zip file (zip.h). */
struct ts_binary *ts_binary_find(const char *path, const struct ts_build_id *build_id,
                                 const struct ts_abi *abi, const struct ts_binary_options *options,
                                 GError **error);

/* The binary to take names from: this one or, if it was opened offline and debuginfod may know
 * more, the same file opened again. That can take as long as the network does. It lasts as long as
 * `binary`. */
const struct ts_binary *ts_binary_for_naming(const struct ts_binary *binary);

void ts_binary_destroy(struct ts_binary *binary);
typedef struct ts_binary ts_binary;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_binary, ts_binary_destroy)

/* The file's headers. */
const struct ts_elf *ts_binary_elf(const struct ts_binary *binary);

/* The file's own address for the byte at `offset`. False if no segment loads that byte. */
bool ts_binary_address_of_offset(const struct ts_binary *binary, uint64_t offset, uint64_t *out);

/* The load bias, given that `size` bytes from `offset` in the file are mapped at `start` to be run.
 * Right also where segments share a page of the file, and for a mapping of the whole image. */
bool ts_binary_bias(const struct ts_binary *binary, uint64_t start, uint64_t size, uint64_t offset,
                    uint64_t *out);

/* A section's bytes, inflated, which last as long as the binary. False if it has none. */
bool ts_binary_section(const struct ts_binary *binary, const char *name, struct ts_table *out);

/* A function that the loader can bind other files' imports to. */
struct ts_export {
    struct ts_place place;
    bool indirect; /* An IFUNC: `place` is the resolver, and not what a call reaches. */
};

/* Gives the default version of `name`. */
bool ts_binary_export(const struct ts_binary *binary, const char *name, struct ts_export *out);
