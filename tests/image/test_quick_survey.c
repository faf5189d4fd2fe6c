/* The quick survey and the skimmer, against the full survey and the decoder. */
#include "core/flow/callees.h"
#include "core/functions/survey.h"
#include "core/isa/skim.h"
#include "image/opened.h"
#include "support/fixture.h"
#include "support/unit.h"

#include <inttypes.h>

static int64_t pushed_by(const struct ts_abi *abi, const struct ts_instruction *instruction)
{
    int64_t pushed = 0;
    for (const struct ts_op *op = instruction->ops; op < instruction->ops + instruction->op_count;
         op++) {
        if (op->flags & TS_OP_LINK)
            continue;
        assert_false(op->flags & TS_OP_PC_RELATIVE);
        if (op->target == abi->sp && op->kind != TS_OP_STORE && op->kind != TS_OP_COMPARE) {
            assert_true(op->kind == TS_OP_ADD && op->a == abi->sp && op->b == TS_NO_REGISTER);
            pushed -= op->immediate;
        }
    }
    return pushed;
}

TEST(whatever_is_skimmed_is_as_the_decoder_says)
{
    enum { TRIES = 400000, ADDRESS = 0x400000 };
    static const uint8_t prefixes[] = {0x66, 0x48, 0x41, 0x4c, 0x0f};
    const struct ts_abi *abi = ts_abi_named("x86-64");
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    unsigned skimmed_count = 0;
    for (unsigned i = 0; i < TRIES; i++) {
        uint8_t bytes[TS_SKIM_ROOM];
        for (unsigned j = 0; j < sizeof bytes; j++) {
            uint32_t bits = g_rand_int(random);
            bytes[j] = j < i % 4 ? prefixes[bits % sizeof prefixes] : (uint8_t)bits;
        }
        struct ts_skimmed skimmed;
        struct ts_instruction decoded;
        if (!abi->skim(bytes, ADDRESS, &skimmed))
            continue;
        skimmed_count++;
        if (!abi->decode(abi, bytes, sizeof bytes, (struct ts_place){ADDRESS, 0}, &decoded) ||
            decoded.length != skimmed.length || decoded.transfer != skimmed.transfer ||
            pushed_by(abi, &decoded) != skimmed.pushed ||
            ts_registers_written(&decoded) & ~(skimmed.named | TS_BIT(abi->sp)) ||
            (decoded.transfer && (decoded.destination != skimmed.destination ||
                                  (decoded.condition != TS_ALWAYS) != skimmed.conditional)))
            fail_msg("they differ on %016" PRIx64, ts_load(bytes, 8, true));
    }
    assert_true(skimmed_count > TRIES / 10);
}

TEST(quick_surveys_of_libc_agree_with_full_ones)
{
    struct opened file;
    struct ts_code code;
    struct ts_function function;
    unsigned quick_count = 0, other_frames = 0;
    g_autofree char *path = fixture_shell("x86_64-linux-gnu-gcc -print-file-name=libc.so.6");
    opened_init(&file, g_strstrip(path));
    ts_code_init(&code, &file.image, &file.arenas.cache, &file.arenas.scratch);
    for (uint64_t cursor = 0; ts_function_next(&code, &cursor, &function); code.scratch->used = 0) {
        struct ts_survey quick, full;
        if (!ts_survey_quickly(&code, &function, &quick))
            continue;
        assert_true(ts_survey_function(&code, &function, &full));
        assert_int_not_equal(full.blockers.count, 0);
        quick_count++;
        other_frames += quick.frame_size != full.frame_size || full.dynamic_frame;
    }
    assert_true(quick_count > 1000);
    assert_in_range(other_frames, 0, quick_count / 500);
    opened_deinit(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whatever_is_skimmed_is_as_the_decoder_says),
        cmocka_unit_test(quick_surveys_of_libc_agree_with_full_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
