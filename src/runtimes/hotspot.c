/* HotSpot, OpenJDK's virtual machine. Its compiled methods are unwound from their bytes. */
#include "runtimes/runtime.h"

/* What never returns is its interpreter. That puts its locals above its frame record, and so keeps
 * its caller's sp in the word below. A compiled caller needs that. */
static const struct ts_rule *generated_rule(void *state G_GNUC_UNUSED,
                                            struct ts_generated_code *code,
                                            const struct ts_unwinder *unwinder)
{
    const struct ts_abi *abi = code->view.space->abi;
    bool was_read;
    const struct ts_rule *rule = ts_generated_code_rule(code, unwinder, &was_read);
    if (rule || !was_read)
        return rule;
    rule = ts_generated_code_frame_record(code);
    code->rule.rule.cfa = ts_expression_load(abi->frame_pointer, -abi->word_size);
    return rule;
}

const struct ts_runtime ts_hotspot = {
    .export = "AsyncGetCallTrace", .libraries = {"/libjvm.so"}, .generated_rule = generated_rule};
