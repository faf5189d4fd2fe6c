#include "truestack.h"

#include "core/functions/survey.h"
#include "lib/analyser.h"

struct function_request {
    uintptr_t pc;
    struct truestack_function *out;
    bool found;
};

static struct truestack_function *survey_function(struct ts_known_module *known,
                                                  const struct ts_function *function)
{
    struct ts_survey survey;
    struct truestack_function *description =
        TS_NEW(known->code.cache, struct truestack_function, 1);
    if (!description || !ts_survey_function(&known->code, function, &survey))
        return NULL;
    *description = (struct truestack_function){
        .start = (const void *)(uintptr_t)(function->entry.address + known->module.bias),
        .size = (size_t)(function->body.end - function->entry.address),
        .movable = survey.blockers.count == 0,
        .alignment = survey.alignment,
        .thumb = function->entry.mode & TS_MODE_POINTER_BIT};
    ts_map_put(&known->functions, known->code.cache, function->entry.address,
               (uintptr_t)description);
    return description;
}

/* A function is surveyed once, whichever of its addresses are asked for. */
static const struct truestack_function *description_at(struct ts_known_module *known,
                                                       uint64_t address)
{
    struct ts_function function;
    const struct truestack_function *description = (void *)ts_map_get(&known->functions, address);
    if (description || !ts_function_at(&known->code, address, &function))
        return description;
    description = (void *)ts_map_get(&known->functions, function.entry.address)
                      ?: survey_function(known, &function);
    if (description)
        ts_map_put(&known->functions, known->code.cache, address, (uintptr_t)description);
    return description;
}

static bool describe(struct ts_analyser *analyser, void *context)
{
    struct function_request *request = context;
    struct ts_space *space = &analyser->space;
    uint64_t address = ts_place_of_pointer(space->abi, request->pc).address;
    const struct ts_module *module = space->module_at(space->context, address);
    uintptr_t entry;
    if (!module && space->abi->has_descriptors &&
        space->read(space->context, address, &entry, sizeof entry))
        module = space->module_at(space->context, address = entry);
    const struct truestack_function *description =
        module ? description_at(module->owner, address - module->bias) : NULL;
    request->found = description;
    if (description)
        *request->out = *description;
    return !analyser->cache.exhausted;
}

int truestack_function_at(const void *pc, struct truestack_function *function)
{
    struct function_request request = {.pc = (uintptr_t)pc, .out = function};
    ts_with_analyser(describe, &request);
    return request.found;
}
