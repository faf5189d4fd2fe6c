#include "core/image/vectors.h"

#include "core/isa/operations.h"

#include <elf.h>

enum { WORD = 4, TABLE_ALIGNMENT = 128, MAX_VECTORS = 512 };

static uint64_t word_at(const struct ts_image *image, uint64_t address)
{
    uint64_t word;
    return ts_image_read(image, address, WORD, &word) ? word : 0;
}

static bool is_code(const struct ts_image *image, uint64_t address)
{
    struct ts_code_range range;
    return ts_image_code_range(image, address, &range);
}

static bool holds_handler(const struct ts_image *image, uint64_t table, unsigned number)
{
    uint64_t pointer = word_at(image, table + number * WORD);
    return pointer & TS_MODE_POINTER_BIT && is_code(image, pointer - TS_MODE_POINTER_BIT);
}

/* The higher, the surer. 0 if it is none. */
static unsigned rank_as_table(const struct ts_image *image, uint64_t address, bool starts_segment)
{
    enum { NMI = 2, HARD_FAULT };
    uint64_t sp = word_at(image, address);
    if (!sp || sp % WORD || !holds_handler(image, address, TS_RESET_VECTOR))
        return 0;
    bool has_entry = word_at(image, address + WORD) == image->entry.address + TS_MODE_POINTER_BIT;
    bool has_faults =
        holds_handler(image, address, NMI) && holds_handler(image, address, HARD_FAULT);
    return 2 * has_entry + 2 * starts_segment + has_faults;
}

/* Vendors keep checksums and sizes in these. */
static bool is_reserved(unsigned number)
{
    return (TS_BITS(7, 10) | TS_BIT(13)) >> (number < 16 ? number : 0) & 1;
}

static uint64_t table_end(const struct ts_image *image, uint64_t table)
{
    uint64_t end = table, limit = table + MAX_VECTORS * WORD;
    for (unsigned number = TS_RESET_VECTOR; table + number * WORD < limit; number++) {
        uint64_t pointer = word_at(image, table + number * WORD);
        if (holds_handler(image, table, number)) {
            end = table + (number + 1) * WORD;
            limit = pointer > table && pointer <= limit ? pointer - TS_MODE_POINTER_BIT : limit;
        } else if (pointer && !is_reserved(number)) {
            break;
        }
    }
    return end;
}

struct ts_range ts_vector_table(const struct ts_image *image)
{
    uint64_t best = 0;
    unsigned best_rank = 0;
    for (unsigned i = 0; image->abi->elf_machine == EM_ARM && i < image->segment_count; i++) {
        const struct ts_segment *segment = &image->segments[i];
        for (uint64_t at = -segment->address % TABLE_ALIGNMENT; at < segment->size;
             at += TABLE_ALIGNMENT) {
            unsigned rank = rank_as_table(image, segment->address + at, !at);
            if (rank > best_rank) {
                best = segment->address + at;
                best_rank = rank;
            }
        }
    }
    return (struct ts_range){best, best_rank ? table_end(image, best) : 0};
}

struct vector_search {
    const struct ts_image *image;
    void (*found)(void *context, const struct ts_vector *vector);
    void *context;
};

static void read_table(const struct vector_search *search)
{
    struct ts_range table = ts_vector_table(search->image);
    for (unsigned number = TS_RESET_VECTOR; table.start + number * WORD < table.end; number++) {
        struct ts_place place = ts_place_of_pointer(
            search->image->abi, word_at(search->image, table.start + number * WORD));
        if (holds_handler(search->image, table.start, number))
            search->found(search->context, &(struct ts_vector){number, place, place});
    }
}

/* The constant that the straight code from `start` to `end` leaves in `reg`:
 *     auipc t0, 1;  addi t0, t0, -64;  ori t0, t0, 1  */
static bool constant_at(const struct ts_image *image, uint64_t start, uint64_t end, unsigned reg,
                        uint32_t *out)
{
    struct ts_known_registers known = {0};
    uint64_t value = 0;
    struct ts_instruction instruction;
    for (; start < end; start += instruction.length) {
        if (!ts_image_decode(image, (struct ts_place){start, 0}, &instruction) ||
            instruction.transfer)
            return false;
        TS_EACH_OP (op, &instruction) {
            bool is_known =
                ts_op_is_arithmetic(op) && ts_known_compute(&known, op, WORD * 8, &value);
            if (ts_op_written(op) != TS_NO_REGISTER)
                ts_known_set(&known, op->target, is_known, value);
        }
    }
    if (start != end || reg == TS_NO_REGISTER || !ts_known_get(&known, reg, &value))
        return false;
    *out = (uint32_t)value;
    return true;
}

/* In vectored mode, interrupt N goes to the Nth word, which is a jump. */
static void read_mtvec(const struct vector_search *search, uint32_t mtvec)
{
    enum { MODE = 3, VECTORED = 1, MAX_CAUSES = 64 };
    unsigned count = (mtvec & MODE) == VECTORED ? MAX_CAUSES : 1;
    for (unsigned number = 0; number < count; number++) {
        struct ts_place entry = {(mtvec & ~(uint32_t)MODE) + number * WORD, 0}, handler = entry;
        struct ts_instruction first;
        if (!ts_image_decode(search->image, entry, &first))
            return;
        bool jumps = first.transfer == TS_TRANSFER_JUMP && first.condition == TS_ALWAYS;
        if (jumps)
            handler.address = first.destination;
        if (jumps || !number)
            search->found(search->context, &(struct ts_vector){number, entry, handler});
        if (!jumps && !(first.flags & TS_PADDING))
            return;
    }
}

static void find_writes_of_mtvec(const struct vector_search *search,
                                 const struct ts_segment *segment)
{
    enum { REGISTER_FIELDS = 0x000f8f80, CSRRW_MTVEC = 0x30501073, LOOK_BACK = 64 };
    for (uint64_t at = 0; at + WORD <= segment->size; at += 2) {
        uint32_t word = (uint32_t)ts_load(segment->bytes + at, WORD, false), mtvec;
        uint64_t address = segment->address + at;
        for (unsigned back = 2;
             (word & ~(uint32_t)REGISTER_FIELDS) == CSRRW_MTVEC && back <= LOOK_BACK; back += 2) {
            if (constant_at(search->image, address - back, address, ts_field(word, 19, 15),
                            &mtvec) &&
                is_code(search->image, mtvec)) {
                read_mtvec(search, mtvec);
                break;
            }
        }
    }
}

void ts_each_vector(const struct ts_image *image,
                    void (*found)(void *context, const struct ts_vector *vector), void *context)
{
    struct vector_search search = {image, found, context};
    read_table(&search);
    for (unsigned i = 0; image->abi->elf_machine == EM_RISCV && i < image->segment_count; i++)
        if (image->segments[i].executable)
            find_writes_of_mtvec(&search, &image->segments[i]);
}
