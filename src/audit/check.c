#include "audit/check.h"

#include "audit/check_abi.h"
#include "audit/check_symbol.h"
#include "audit/check_tables.h"
#include "audit/toolchain.h"
#include "audit/visit.h"
#include "base/sort.h"
#include "core/isa/assembler.h"

/* Of one function. */
struct check_result {
    GArray *findings;
    struct ts_check_counts counts;
    struct ts_abi_facts *abi_facts;
};

struct checker {
    struct ts_start_up start_up;
    GArray *findings;
    struct ts_check_counts *counts;
    GPtrArray *abi_facts;
};

void ts_check_counts_add(struct ts_check_counts *to, const struct ts_check_counts *more)
{
    to->functions += more->functions;
    to->instructions += more->instructions;
    to->unproved_functions += more->unproved_functions;
    to->unproved_instructions += more->unproved_instructions;
    to->toolchain_functions += more->toolchain_functions;
    to->unfollowed_registers = to->unfollowed_registers ?: more->unfollowed_registers;
}

static void *check_function(void *context, struct ts_body *body)
{
    const struct checker *checker = context;
    struct check_result *result = g_new0(struct check_result, 1);
    struct ts_check_counts *counts = &result->counts;
    result->findings = ts_findings_create();
    g_auto(ts_saves) saves = {0};
    /* What may be data matters to the ABI only if it is called, and then it is code. */
    if (body->proved) {
        ts_saves_init(&saves, body, NULL);
        result->abi_facts = ts_abi_facts_create(&saves);
    }
    if (!body->proved || body->may_be_data) {
        counts->toolchain_functions = ts_is_toolchain_code(&checker->start_up, body);
        counts->unproved_functions = !counts->toolchain_functions;
        return result;
    }
    size_t unproved = ts_check_tables(&saves, result->findings);
    ts_check_symbol(body, result->findings);
    if (result->findings->len && ts_is_toolchain_code(&checker->start_up, body)) {
        g_array_set_size(result->findings, 0);
        g_clear_pointer(&result->abi_facts, g_free);
        counts->toolchain_functions = 1;
        return result;
    }
    *counts = (struct ts_check_counts){.functions = 1,
                                       .instructions = body->steps->len - unproved,
                                       .unproved_instructions = unproved};
    return result;
}

static void take_result(void *context, void *taken)
{
    struct checker *checker = context;
    g_autofree struct check_result *result = taken;
    ts_findings_move(result->findings, checker->findings);
    g_array_unref(result->findings);
    ts_check_counts_add(checker->counts, &result->counts);
    if (result->abi_facts)
        g_ptr_array_add(checker->abi_facts, result->abi_facts);
}

GArray *ts_check(struct ts_subject *subject, struct ts_check_counts *counts)
{
    g_autoptr(GPtrArray) abi_facts = g_ptr_array_new_with_free_func(g_free);
    struct checker checker = {
        .findings = ts_findings_create(), .counts = counts, .abi_facts = abi_facts};
    ts_check_counts_add(counts,
                        &(struct ts_check_counts){
                            .unfollowed_registers = subject->abi->assembler->unfollowed_registers});
    ts_start_up_init(&checker.start_up, subject);
    ts_subject_visit(subject, &(struct ts_visitor){&checker, check_function, .take = take_result});
    ts_start_up_deinit(&checker.start_up);
    ts_check_abi(subject, abi_facts, checker.findings);
    ts_sort_array(checker.findings);
    return checker.findings;
}
