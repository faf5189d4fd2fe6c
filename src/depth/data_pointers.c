#include "depth/data_pointers.h"

#include "core/image/elf.h"

#include <elf.h>

void ts_each_pointer_in_data(struct ts_walked_file *file,
                             void (*found)(void *context, const struct ts_call_target *target),
                             void *context)
{
    const struct ts_binary *binary = file->subject->binary;
    const struct ts_image *image = &binary->image;
    unsigned word = image->abi->word_size;
    for (const struct ts_segment *segment = image->segments;
         segment < image->segments + image->segment_count; segment++) {
        if (image->dynamic_symbols.count && image->position_independent && !segment->writable)
            continue;
        uint64_t start = segment->bytes == ts_binary_elf(binary)->bytes ? sizeof(Elf64_Ehdr) : 0;
        for (uint64_t at = start + -(segment->address + start) % word; at + word <= segment->size;
             at += word) {
            uint64_t address = segment->address + at, pointer;
            struct ts_call_target target;
            if (ts_is_explained(file, address) || ts_is_in_unread_table(file, address))
                continue;
            /* An import's slot in the GOT counts only where code reads it as data. */
            if (ts_image_pointer(image, address, &pointer)
                    ? ts_target_of_pointer(&file->subject->code, pointer, &target)
                    : !ts_range_holds(file->got, address) &&
                          ts_bound_target(image, address, &target))
                found(context, &target);
        }
    }
}
