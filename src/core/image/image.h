/* A bounds-checked view of one file's code and tables. It owns no memory and never changes once it
 * is built. Its addresses are the file's own: add the load bias to get a running program's. */
#pragma once

#include "core/image/elf_symbol.h"
#include "core/image/rule.h"
#include "core/isa/environment.h"

struct ts_segment {
    uint64_t address, size; /* Only the part that has bytes. */
    const uint8_t *bytes;
    bool executable, writable;
};

enum ts_symbol_kind {
    TS_SYMBOL_FUNCTION,  /* Typed as a function. */
    TS_SYMBOL_COLD_PART, /* Named as a part of one: NAME.cold. */
    TS_SYMBOL_LABEL,     /* In code, with no type: an entry, or only a loop's label. */
    TS_SYMBOL_DATA,      /* An object or a mapping symbol ($d): data in code starts here. */
    TS_SYMBOL_CODE,      /* A mapping symbol ($a, $t, $x): code in this mode starts here. */
};

struct ts_symbol {
    uint64_t address; /* Of the code: no mode bit, and not a descriptor's. */
    uint64_t size;    /* 0 if it has none. */
    const char *name;
    uint16_t mode;       /* Or TS_MODE_UNKNOWN. */
    uint8_t kind;        /* enum ts_symbol_kind */
    uint8_t local_entry; /* How far past the address callers that share its TOC enter. */
    bool global;
    /* A part that clang gave a section. Only its name leads to its function for sure. */
    bool is_block_section;
    bool stub; /* Its name says that the linker made it: a veneer, or a call through the PLT. */
};

/* A table's bytes, and the address that its pc-relative fields count from. */
struct ts_table {
    uint64_t address, size;
    const uint8_t *bytes;
};

/* A word that the loader fills in. */
struct ts_binding {
    uint64_t slot;
    uint64_t value;   /* With no name, the address in this image that it gets. */
    const char *name; /* The symbol that it is bound to, or NULL. */
    bool resolver;    /* `value` is a function that returns what to store: an IFUNC. */
};

/* Dynamic relocations as a file holds them. */
struct ts_relocations {
    const uint8_t *entries;
    size_t count;
    bool addends; /* RELA */
};

/* A section of code. */
struct ts_code_range {
    uint64_t start, end;
    bool stubs; /* It is a PLT. */
};

/* An instruction in a kernel from which control may go where its bytes do not say: a static key, an
 * alternative, an access with an exception fixup, or a WARN. */
struct ts_side_exit {
    uint64_t address;
    uint64_t destination; /* 0 for the next instruction. */
};

enum { TS_MAX_SEGMENTS = 16 };

struct ts_image {
    const struct ts_abi *abi;
    const struct ts_environment *environment; /* Read it with ts_environment_of. */
    struct ts_segment segments[TS_MAX_SEGMENTS];
    unsigned segment_count;
    struct ts_place entry;  /* The ELF entry point. Its address is 0 if there is none. */
    uint64_t table_pointer; /* The value of abi->table_pointer, or 0 if it is not known. */
    bool position_independent;

    struct ts_table eh_frame_hdr, eh_frame, debug_frame, exidx;
    struct ts_table orc_ip, orc; /* The kernel's .orc_unwind_ip and .orc_unwind. */

    const struct ts_side_exit *side_exits; /* By address. */
    size_t side_exit_count;
    struct ts_range traced_entries; /* Pointers to each function's place for ftrace to patch. */

    /* By address. Optional: with none, any executable segment may be code throughout. */
    const struct ts_code_range *code_ranges;
    size_t code_range_count;
    /* By slot. Those in `relative` are left out. */
    const struct ts_binding *bindings;
    size_t binding_count;
    struct ts_relocations relative;     /* Those that only add the bias, by slot. */
    struct ts_relocations unindexed[2]; /* In a loaded module, what stands for `bindings`. */
    uint64_t initializers[2];           /* Code pointers from DT_INIT and DT_FINI, or 0. */
    struct ts_range descriptors;        /* Where function descriptors are, if sections tell. */
    struct ts_symbol_table dynamic_symbols;
    const uint8_t *build_id;
    size_t build_id_size;
    bool loaded; /* The bytes are a running module's, so its words have `bias` added. */
    uint64_t bias;

    /* Symbols in code, by address, the best name first among those at one address. Optional. */
    const struct ts_symbol *symbols;
    size_t symbol_count;

    /* Optional: a rule from a language runtime's conventions, which beats every other source. */
    bool (*runtime_rule)(const void *runtime, uint64_t address, struct ts_rule_buffer *out);
    const void *runtime;
};

/* An image that names no environment is a Linux process's. */
static inline const struct ts_environment *ts_environment_of(const struct ts_image *image)
{
    return image->environment ? image->environment : &ts_linux_process;
}

/* The segment that holds `address`, or NULL. */
static inline const struct ts_segment *ts_image_segment(const struct ts_image *image,
                                                        uint64_t address)
{
    for (unsigned i = 0; i < image->segment_count; i++)
        if (address - image->segments[i].address < image->segments[i].size)
            return &image->segments[i];
    return NULL;
}

/* What an instruction may do at run time. False outside executable segments, and for what the
 * decoder does not understand. */
bool ts_image_decode(const struct ts_image *image, struct ts_place place,
                     struct ts_instruction *out);

/* The unsigned integer of `size` bytes, 1 to 8, at `address`. */
bool ts_image_read(const struct ts_image *image, uint64_t address, unsigned size, uint64_t *out);

/* The address in this image that the word at `address` holds once relocated. False if the word is
 * not there, or if it is bound to a symbol when the program is loaded. */
bool ts_image_pointer(const struct ts_image *image, uint64_t address, uint64_t *out);

/* What the loader stores at `slot`, unless it only adds the bias. */
bool ts_image_binding(const struct ts_image *image, uint64_t slot, struct ts_binding *out);

/* The name of the symbol that the loader binds the word at `slot` to, or NULL. */
const char *ts_image_import(const struct ts_image *image, uint64_t slot);

/* The code that a function pointer leads to, through its descriptor if the ABI has them. False if
 * that is not in the image's code. */
bool ts_image_function_pointer(const struct ts_image *image, uint64_t pointer,
                               struct ts_place *out);

/* The section of code that holds `address`, or the executable segment if sections are not known. */
bool ts_image_code_range(const struct ts_image *image, uint64_t address, struct ts_code_range *out);

/* Whether the bytes at `address` are the same in the running program as in the file. */
bool ts_image_is_constant(const struct ts_image *image, uint64_t address);

/* The bytes from `address` to the end of its segment. Empty outside the segments. */
struct ts_table ts_image_bytes_from(const struct ts_image *image, uint64_t address);
