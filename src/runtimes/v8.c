/* V8, in node and Chromium. It makes a frame record before any call, and its callees take their own
 * arguments off the stack. So sp says nothing once there is a frame record. */
#include "core/image/tables.h"
#include "core/rules/claims.h"
#include "runtimes/runtime.h"

static const struct ts_rule *generated_rule(void *state G_GNUC_UNUSED,
                                            struct ts_generated_code *code,
                                            const struct ts_unwinder *unwinder)
{
    const struct ts_rule *rule =
        unwinder->pc.is_return ? NULL : ts_generated_code_rule(code, unwinder, NULL);
    return rule ?: ts_generated_code_frame_record(code);
}

/* Its built-in functions are in its file, but have no tables and behave as generated code does. */
static const struct ts_rule *native_rule(void *state G_GNUC_UNUSED, struct ts_generated_code *code,
                                         const struct ts_unwinder *unwinder)
{
    const struct ts_site *site = unwinder->site;
    uint64_t address = ts_pc_inside(unwinder->pc) - unwinder->module->bias;
    bool framed = site->rule ? !(site->rule->same & TS_BIT(code->view.space->abi->frame_pointer))
                             : unwinder->pc.is_return;
    return framed && !ts_claimed_rule(unwinder->module->code, address, &code->rule)
               ? ts_generated_code_frame_record(code)
               : NULL;
}

const struct ts_runtime ts_v8 = {.export = "_ZN2v82V810GetVersionEv",
                                 .libraries = {"/libnode", "/libv8"},
                                 .generated_rule = generated_rule,
                                 .native_rule = native_rule};
