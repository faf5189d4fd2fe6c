/* The records of .eh_frame and .debug_frame, and the rules that they give. */
#pragma once

#include "core/base/reader.h"
#include "core/image/image.h"
#include "core/image/vector_slots.h"

/* How a pointer is encoded: a format in the low bits, and what it counts from above them. */
enum {
    TS_EH_WORD = 0x00,
    TS_EH_ULEB = 0x01,
    TS_EH_2 = 0x02,
    TS_EH_4 = 0x03,
    TS_EH_8 = 0x04,
    TS_EH_SIGNED = 0x08,
    TS_EH_FORMAT = 0x0f,
    TS_EH_FROM_PC = 0x10,
    TS_EH_FROM_DATA = 0x30,
    TS_EH_ALIGNED = 0x50,
    TS_EH_BASE = 0x70,
    TS_EH_OMITTED = 0xff,
};

struct ts_cfi_section {
    const struct ts_abi *abi;
    struct ts_table table;
    bool is_debug_frame;
};

/* An FDE, with what its CIE says. */
struct ts_fde {
    struct ts_range range;
    uint64_t offset; /* In its section. */
    struct ts_reader initial_instructions, instructions;
    uint64_t code_alignment, return_column;
    int64_t data_alignment;
    uint8_t pointer_encoding;
    bool signal_frame, uses_second_key, has_personality, has_augmentation_data;
};

/* A reader of the section from `offset` on. */
struct ts_reader ts_cfi_reader(const struct ts_cfi_section *section, uint64_t offset);

/* Reads an encoded pointer. `in` must be a reader of part of the section. */
uint64_t ts_cfi_read_pointer(const struct ts_cfi_section *section, struct ts_reader *in,
                             uint8_t encoding);

/* The offset of the record after the one at `offset`, or 0 if there is no whole record there. */
uint64_t ts_cfi_next_record(const struct ts_cfi_section *section, uint64_t offset);

/* False unless a well-formed FDE is at `offset`. */
bool ts_cfi_read_fde(const struct ts_cfi_section *section, uint64_t offset, struct ts_fde *out);

/* Runs an FDE's program up to `address`, in stack space that does not depend on the program. */
bool ts_cfi_rule(const struct ts_cfi_section *section, const struct ts_fde *fde, uint64_t address,
                 struct ts_rule_buffer *out);

bool ts_cfi_extras(const struct ts_cfi_section *section, const struct ts_fde *fde, uint64_t address,
                   struct ts_table_extras *out);

/* What .eh_frame_hdr says. */
struct ts_cfi_header {
    uint64_t frames;      /* The address of .eh_frame. */
    const uint8_t *pairs; /* Of 4-byte offsets from the header, to code and its FDE. Or NULL. */
    size_t count;
};
bool ts_cfi_read_header(const struct ts_image *image, struct ts_cfi_header *out);

/* .eh_frame, as far as the end of its segment, by the image's .eh_frame_hdr. */
struct ts_table ts_cfi_frames_of_header(const struct ts_image *image);

/* .eh_frame, by its content. A static program in memory has nothing else that points to it. */
struct ts_table ts_cfi_search_for_frames(const struct ts_image *image);
