#include "core/image/image.h"

#include "core/base/sort.h"
#include "core/image/relocations.h"
#include "core/isa/linkage.h"

struct ts_table ts_image_bytes_from(const struct ts_image *image, uint64_t address)
{
    const struct ts_segment *segment = ts_image_segment(image, address);
    if (!segment)
        return (struct ts_table){0};
    uint64_t offset = address - segment->address;
    return (struct ts_table){address, segment->size - offset, segment->bytes + offset};
}

static void add_side_exit(const struct ts_image *image, uint64_t address,
                          struct ts_instruction *out)
{
    size_t count = ts_count_up_to(image->side_exits, image->side_exit_count,
                                  sizeof *image->side_exits, address);
    if (!count || image->side_exits[count - 1].address != address)
        return;
    uint64_t destination = image->side_exits[count - 1].destination;
    if (out->transfer == TS_TRANSFER_JUMP) {
        out->condition = out->condition == TS_ALWAYS ? TS_OPAQUE : out->condition;
    } else if (out->transfer == TS_TRANSFER_TRAP && !destination) {
        out->transfer = TS_TRANSFER_NONE;
    } else if (out->transfer == TS_TRANSFER_NONE && out->condition == TS_ALWAYS && destination) {
        out->transfer = TS_TRANSFER_JUMP;
        out->condition = TS_OPAQUE;
        out->destination = destination;
        out->flags &= (uint8_t)~TS_PADDING;
    }
}

static void apply_patches(const struct ts_image *image, const struct ts_segment *segment,
                          uint64_t address, struct ts_instruction *out)
{
    if (out->transfer && image->abi->in_kernel) {
        size_t offset = (size_t)(address - segment->address);
        struct ts_table target = ts_image_bytes_from(image, out->destination);
        struct ts_kernel_instruction at = {
            out,
            address,
            segment->bytes + offset,
            offset,
            {target.bytes, (size_t)target.size,
             target.bytes ? NULL : ts_image_import(image, out->destination)}};
        image->abi->in_kernel(image->abi, &at);
    }
    add_side_exit(image, address, out);
}

bool ts_image_decode(const struct ts_image *image, struct ts_place place,
                     struct ts_instruction *out)
{
    const struct ts_abi *abi = image->abi;
    const struct ts_segment *segment = ts_image_segment(image, place.address);
    if (!segment || !segment->executable || !abi->decode)
        return false;
    uint64_t offset = place.address - segment->address;
    if (!abi->decode(abi, segment->bytes + offset, (size_t)(segment->size - offset), place, out))
        return false;
    if (ts_environment_of(image)->patches_itself)
        apply_patches(image, segment, place.address, out);
    return true;
}

bool ts_image_read(const struct ts_image *image, uint64_t address, unsigned size, uint64_t *out)
{
    struct ts_table bytes = ts_image_bytes_from(image, address);
    if (!bytes.bytes || bytes.size < size)
        return false;
    *out = ts_load(bytes.bytes, size, image->abi->big_endian);
    return true;
}

bool ts_image_code_range(const struct ts_image *image, uint64_t address, struct ts_code_range *out)
{
    const struct ts_segment *segment = ts_image_segment(image, address);
    if (!segment || !segment->executable)
        return false;
    *out = (struct ts_code_range){segment->address, segment->address + segment->size, false};
    if (!image->code_range_count)
        return true;
    size_t before = ts_count_up_to(image->code_ranges, image->code_range_count,
                                   sizeof *image->code_ranges, address);
    if (!before || address >= image->code_ranges[before - 1].end)
        return false;
    const struct ts_code_range *range = &image->code_ranges[before - 1];
    out->start = range->start > out->start ? range->start : out->start;
    out->end = range->end < out->end ? range->end : out->end;
    out->stubs = range->stubs;
    return true;
}

/* A kernel writes some of its read-only data while it boots, and firmware may have all its sections
 * in one writable segment. */
bool ts_image_is_constant(const struct ts_image *image, uint64_t address)
{
    struct ts_code_range code;
    const struct ts_segment *segment = ts_image_segment(image, address);
    return (segment && !segment->writable && !ts_environment_of(image)->patches_itself) ||
           (image->code_range_count && ts_image_code_range(image, address, &code));
}

/* Word `field` of a relocation: its slot, its symbol and type, or its addend. */
static uint64_t relocation_word(const struct ts_abi *abi, const struct ts_relocations *table,
                                size_t index, unsigned field)
{
    const uint8_t *entry = table->entries + index * ts_relocation_size(abi, table->addends);
    return ts_load(entry + field * abi->word_size, abi->word_size, abi->big_endian);
}
enum { FIELD_SLOT, FIELD_INFO, FIELD_ADDEND };

bool ts_relocation_binding(const struct ts_image *image, const struct ts_relocations *table,
                           size_t index, struct ts_binding *out)
{
    const struct ts_abi *abi = image->abi;
    const struct ts_linkage *linkage = &abi->linkage;
    unsigned type_bits = abi->word_size == 8 ? 32 : 8;
    uint64_t info = relocation_word(abi, table, index, FIELD_INFO);
    uint64_t type = ts_zero_extend(info, type_bits), symbol = info >> type_bits;
    *out = (struct ts_binding){.slot = relocation_word(abi, table, index, FIELD_SLOT)};
    if (symbol) {
        if (symbol >= image->dynamic_symbols.count)
            return false;
        out->name = ts_elf_symbol(abi, &image->dynamic_symbols, (size_t)symbol).name;
        return *out->name;
    }
    out->resolver = type && type == linkage->irelative;
    if (!table->addends)
        return out->resolver && ts_image_read(image, out->slot, abi->word_size, &out->value);
    out->value = relocation_word(abi, table, index, FIELD_ADDEND);
    return out->resolver || (type && type == linkage->relative);
}

bool ts_image_binding(const struct ts_image *image, uint64_t slot, struct ts_binding *out)
{
    size_t before =
        ts_count_up_to(image->bindings, image->binding_count, sizeof *image->bindings, slot);
    if (before && image->bindings[before - 1].slot == slot) {
        *out = image->bindings[before - 1];
        return true;
    }
    for (unsigned i = 0; i < TS_COUNT(image->unindexed); i++)
        for (size_t j = 0; j < image->unindexed[i].count; j++)
            if (relocation_word(image->abi, &image->unindexed[i], j, FIELD_SLOT) == slot)
                return ts_relocation_binding(image, &image->unindexed[i], j, out);
    return false;
}

static bool find_relative(const struct ts_image *image, uint64_t slot, uint64_t *out)
{
    for (size_t low = 0, high = image->relative.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        uint64_t found = relocation_word(image->abi, &image->relative, middle, FIELD_SLOT);
        if (found == slot) {
            *out = relocation_word(image->abi, &image->relative, middle, FIELD_ADDEND);
            return true;
        }
        if (found < slot)
            low = middle + 1;
        else
            high = middle;
    }
    return false;
}

/* With REL and RELR, and with no relocation at all, the word itself holds the address. */
bool ts_image_pointer(const struct ts_image *image, uint64_t address, uint64_t *out)
{
    struct ts_binding binding;
    const struct ts_segment *segment = ts_image_segment(image, address);
    if (!ts_image_read(image, address, image->abi->word_size, out))
        return false;
    if (image->loaded && !segment->writable)
        return true;
    if (find_relative(image, address, out))
        return true;
    if (ts_image_binding(image, address, &binding)) {
        *out = binding.value;
        return !binding.name && !binding.resolver;
    }
    if (*out)
        *out = ts_zero_extend(*out - image->bias, image->abi->word_size * 8);
    return true;
}

const char *ts_image_import(const struct ts_image *image, uint64_t slot)
{
    struct ts_binding binding;
    return ts_image_binding(image, slot, &binding) ? binding.name : NULL;
}

static bool is_executable(const struct ts_image *image, uint64_t address)
{
    const struct ts_segment *segment = ts_image_segment(image, address);
    return segment && segment->executable;
}

bool ts_image_function_pointer(const struct ts_image *image, uint64_t pointer, struct ts_place *out)
{
    struct ts_code_range range;
    const struct ts_abi *abi = image->abi;
    bool is_descriptor = image->descriptors.end ? ts_range_holds(image->descriptors, pointer)
                                                : !is_executable(image, pointer);
    if (abi->has_descriptors && is_descriptor && !ts_image_pointer(image, pointer, &pointer))
        return false;
    uint16_t mode = abi->has_modes ? pointer & TS_MODE_POINTER_BIT : 0;
    *out = (struct ts_place){pointer - mode, mode};
    return ts_image_code_range(image, out->address, &range);
}
