/* One lookup over an image's unwind tables: ORC, .eh_frame, .debug_frame, then .ARM.exidx. */
#pragma once

#include "core/base/arena.h"
#include "core/image/image.h"
#include "core/image/vector_slots.h"

struct ts_tables;

/* Does nothing if *tables is set. Cheap where the image has an .eh_frame_hdr; other CFI is indexed
 * in `cache`. False if an arena is full. */
bool ts_tables_open(const struct ts_image *image, struct ts_arena *cache, struct ts_arena *scratch,
                    struct ts_tables **tables);

/* False if no entry covers `address`, or if its CFA is beyond what a rule can express. */
bool ts_tables_rule(const struct ts_tables *tables, uint64_t address, struct ts_rule_buffer *out);

/* The same from one kind of table: TS_FROM_CFI, TS_FROM_EXIDX or TS_FROM_ORC. */
bool ts_tables_rule_from(const struct ts_tables *tables, enum ts_rule_source table,
                         uint64_t address, struct ts_rule_buffer *out);

/* What one kind of table says of vector registers and signing. ORC says nothing. */
bool ts_tables_extras_from(const struct ts_tables *tables, enum ts_rule_source table,
                           uint64_t address, struct ts_table_extras *out);

/* The code that the entry for `address` in one kind of table is for. */
bool ts_tables_range_from(const struct ts_tables *tables, enum ts_rule_source table,
                          uint64_t address, struct ts_range *out);

/* The code that one entry of a table is for. */
struct ts_table_entry {
    struct ts_range range;
    uint8_t source; /* enum ts_rule_source */
};

/* The entry that covers `address`, an FDE if there is one. Only an FDE tells of a function's
 * extent: equal neighbours among the others are merged. */
bool ts_tables_entry(const struct ts_tables *tables, uint64_t address, struct ts_table_entry *out);

/* The FDE that lies just before that of `address` in its section. For a cold part, that is its
 * parent's. */
bool ts_tables_entry_written_before(const struct ts_tables *tables, uint64_t address,
                                    struct ts_table_entry *out);

/* For an address that no CFI covers: the widest range around it that no CFI covers. */
struct ts_range ts_tables_gap(const struct ts_tables *tables, uint64_t address);
