#include "truestack.h"

#include "core/analysis/survey.h"
#include "lib/analyser.h"

struct request {
    uintptr_t pc;
    struct truestack_function *out;
    bool found;
};

static bool describe(struct ts_analyser *analyser, void *context)
{
    struct request *request = context;
    struct ts_space *space = &analyser->space;
    uint64_t address = ts_place_of_pointer(space->abi, request->pc).address;
    const struct ts_module *module = space->module_at(space->context, address);
    uintptr_t entry;
    if (!module && space->abi->has_descriptors &&
        space->read(space->context, address, &entry, sizeof entry))
        module = space->module_at(space->context, address = entry);
    struct ts_function function;
    struct ts_survey survey;
    request->found = module && ts_function_at(module->code, address - module->bias, &function) &&
                     ts_survey_function(module->code, &function, &survey);
    if (request->found)
        *request->out = (struct truestack_function){
            .start = (const void *)(uintptr_t)(function.entry.address + module->bias),
            .size = (size_t)(function.body.end - function.entry.address),
            .movable = survey.blockers.count == 0,
            .alignment = survey.alignment,
            .thumb = function.entry.mode & TS_MODE_POINTER_BIT};
    return !analyser->cache.exhausted;
}

int truestack_function_at(const void *pc, struct truestack_function *function)
{
    struct request request = {.pc = (uintptr_t)pc, .out = function};
    ts_with_analyser(describe, &request);
    return request.found;
}
