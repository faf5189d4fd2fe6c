/* The quick parser of common x86-64 instructions, against Zydis. */
#include "core/isa/skim.h"
#include "core/isa/x86.h"
#include "support/unit.h"

#include <glib.h>

enum { TRIALS = 600000, LONGEST = 15, ADDRESS = 0x401000 };

static void random_instruction(GRand *random, uint8_t *bytes)
{
    enum { OPERAND_SIZE = 0x66, REX = 0x40, ESCAPE = 0x0f };
    for (unsigned i = 0; i < TS_SKIM_ROOM; i++)
        bytes[i] = g_rand_int_range(random, 0, 4) ? (uint8_t)g_rand_int(random) : 0;
    if (!g_rand_int_range(random, 0, 4))
        *bytes++ = OPERAND_SIZE;
    if (g_rand_boolean(random))
        *bytes++ = (uint8_t)(REX + g_rand_int_range(random, 0, 16));
    if (!g_rand_int_range(random, 0, 4))
        *bytes = ESCAPE;
}

/* Each struct has padding before its last field. */
static bool same_effects(const struct ts_instruction *a, const struct ts_instruction *b)
{
    bool same = !memcmp(a, b, offsetof(struct ts_instruction, op_count) + sizeof a->op_count);
    for (unsigned i = 0; same && i < a->op_count; i++)
        same =
            !memcmp(&a->ops[i], &b->ops[i], offsetof(struct ts_op, scale) + sizeof a->ops->scale) &&
            a->ops[i].immediate == b->ops[i].immediate;
    return same;
}

/* With less than TS_SKIM_ROOM bytes, the decoder asks Zydis. */
static void both_parsers_give_the_same_effects(void **state)
{
    (void)state;
    const struct ts_abi *abi = &ts_abi_x86_64;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (unsigned trial = 0; trial < TRIALS; trial++) {
        uint8_t bytes[TS_SKIM_ROOM];
        struct ts_instruction quick, slow;
        struct ts_place place = {ADDRESS, 0};
        random_instruction(random, bytes);
        bool is_known = abi->decode(abi, bytes, LONGEST, place, &slow);
        if (abi->decode(abi, bytes, sizeof bytes, place, &quick) != is_known ||
            (is_known && !same_effects(&quick, &slow)))
            fail_msg("they differ on %02x %02x %02x %02x %02x", bytes[0], bytes[1], bytes[2],
                     bytes[3], bytes[4]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(both_parsers_give_the_same_effects)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
