/* Frame rules in the forms of truestack_walker.h: one packed word, or a program. */
#pragma once

#include "firmware/handlers.h"

struct ts_rule_packer {
    const struct ts_abi *abi;
    uint32_t followed; /* As in struct truestack_table_header. */
    GArray *programs;  /* uint16_t */
    bool uses_globals;

    /* Private. */
    GHashTable *starts; /* Of the programs, by their GBytes. */
};

void ts_rule_packer_init(struct ts_rule_packer *packer, const struct ts_abi *abi,
                         uint32_t followed);
void ts_rule_packer_deinit(struct ts_rule_packer *packer);

/* Both give TRUESTACK_RULE_NONE for what the walker cannot follow. */
uint32_t ts_pack_rule(struct ts_rule_packer *packer, const struct ts_rule *rule);
uint32_t ts_pack_handler_row(struct ts_rule_packer *packer, const struct ts_handler_row *row);
