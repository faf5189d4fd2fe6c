#include "depth/target.h"

#include "core/flow/callees.h"
#include "core/functions/extents.h"

bool ts_bound_target(const struct ts_image *image, uint64_t slot, struct ts_call_target *out)
{
    struct ts_binding binding;
    if (!ts_image_binding(image, slot, &binding))
        return false;
    *out = (struct ts_call_target){.name = binding.name,
                                   .kind = binding.name ? TS_TARGET_IMPORT : TS_TARGET_RESOLVED};
    return binding.name ||
           (binding.resolver && ts_image_function_pointer(image, binding.value, &out->place));
}

struct ts_call_target ts_target_at(struct ts_code *code, struct ts_place place)
{
    struct ts_call_target bound;
    uint64_t slot = place.address; /* An object's undefined symbol lies outside its segments. */
    bool is_stub = !ts_image_segment(code->image, slot) || ts_stub_slot(code, place, &slot);
    return is_stub && ts_bound_target(code->image, slot, &bound)
               ? bound
               : (struct ts_call_target){.place = place};
}

bool ts_target_of_pointer(struct ts_code *code, uint64_t pointer, struct ts_call_target *out)
{
    struct ts_place place;
    struct ts_function function;
    if (!pointer || !ts_image_function_pointer(code->image, pointer, &place) ||
        !ts_function_at(code, place.address, &function) || function.entry.mode != place.mode)
        return false;
    *out = ts_target_at(code, place);
    out->is_inside = function.entry.address != place.address;
    return true;
}
