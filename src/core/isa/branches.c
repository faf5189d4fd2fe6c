#include "core/isa/branches.h"

struct finder {
    const struct ts_abi *abi;
    const struct ts_branch_search *search;
};

static void report(const struct finder *finder, size_t offset, struct ts_branch branch,
                   int64_t distance)
{
    const struct ts_branch_search *search = finder->search;
    branch.from.address = search->address + offset;
    branch.to.address =
        ts_zero_extend(branch.from.address + (uint64_t)distance, finder->abi->word_size * 8);
    if (branch.is_call == search->calls)
        search->found(search->context, &branch);
}

/* Runs its statement with `at` at each aligned offset where `length` bytes can be read. */
#define EACH_OFFSET(at, search, alignment, length)                                                 \
    for (size_t at = -(search)->address % (alignment);                                             \
         (at) < (search)->size && (at) + (length) <= (search)->readable; (at) += (alignment))

static uint32_t word_at(const struct finder *finder, size_t offset)
{
    return (uint32_t)ts_load(finder->search->bytes + offset, 4, finder->abi->big_endian);
}

enum { X86_CALL = 0xe8, X86_JUMP = 0xe9, X86_ESCAPE = 0x0f, X86_LEA = 0x8d, X86_LENGTH = 5 };

/* What starts with `bytes[at]`, where one more byte than a call's can be read. */
static void try_x86(const struct finder *finder, size_t at)
{
    enum { JUMP_IF = 0x8, REX_W = 0x9, RIP_MASK = 0xc7, RIP = 0x05 };
    const uint8_t *bytes = finder->search->bytes + at;
    int64_t plain = (int32_t)word_at(finder, at + 1), longer = (int32_t)word_at(finder, at + 2);
    if (*bytes == X86_CALL || *bytes == X86_JUMP)
        report(finder, at, (struct ts_branch){.is_call = *bytes == X86_CALL}, plain + X86_LENGTH);
    else if (*bytes == X86_ESCAPE && bytes[1] >> 4 == JUMP_IF)
        report(finder, at, (struct ts_branch){.conditional = true}, longer + X86_LENGTH + 1);
    else if (*bytes == X86_LEA && finder->abi->word_size == 8 && at && bytes[-1] >> 3 == REX_W &&
             (bytes[1] & RIP_MASK) == RIP)
        report(finder, at - 1, (struct ts_branch){.is_call = true, .only_points = true},
               longer + X86_LENGTH + 2);
}

/* A bit in each byte of `word` that may equal `byte`. It misses none. */
static uint64_t bytes_like(uint64_t word, uint8_t byte)
{
    const uint64_t ones = UINT64_MAX / UINT8_MAX;
    word ^= ones * byte;
    return (word - ones) & ~word & ones << 7;
}

void ts_x86_find_branches(const struct ts_abi *abi, const struct ts_branch_search *search)
{
    const struct finder *finder = &(struct finder){abi, search};
    uint8_t first = search->calls ? X86_CALL : X86_JUMP,
            second = search->calls ? X86_LEA : X86_ESCAPE;
    size_t end = search->readable > X86_LENGTH ? search->readable - X86_LENGTH : 0, at = 0;
    end = end < search->size ? end : search->size;
    for (; at + 8 <= end; at += 8) {
        uint64_t word = ts_load(search->bytes + at, 8, false);
        TS_EACH_BIT (bit, bytes_like(word, first) | bytes_like(word, second))
            try_x86(finder, at + bit / 8);
    }
    for (; at < end; at++)
        try_x86(finder, at);
}

void ts_aarch64_find_branches(const struct ts_abi *abi, const struct ts_branch_search *search)
{
    const struct finder *finder = &(struct finder){abi, search};
    enum { B_OR_BL = 0x05, B_IF = 0x54 };
    EACH_OFFSET (at, finder->search, 4, 4) {
        uint32_t word = word_at(finder, at);
        if (ts_field(word, 30, 26) == B_OR_BL)
            report(finder, at, (struct ts_branch){.is_call = word >> 31},
                   ts_sign_extend(word, 26) * 4);
        else if (ts_field(word, 31, 24) == B_IF)
            report(finder, at, (struct ts_branch){.conditional = true},
                   ts_sign_extend(word >> 5, 19) * 4);
    }
}

void ts_ppc_find_branches(const struct ts_abi *abi, const struct ts_branch_search *search)
{
    const struct finder *finder = &(struct finder){abi, search};
    enum { B = 18, ABSOLUTE = 2, LINK = 1 };
    EACH_OFFSET (at, finder->search, 4, 4) {
        uint32_t word = word_at(finder, at);
        if (ts_field(word, 31, 26) == B && !(word & ABSOLUTE))
            report(finder, at, (struct ts_branch){.is_call = word & LINK},
                   ts_sign_extend(word >> 2, 24) * 4);
    }
}

static int64_t compressed_jump_distance(uint32_t half)
{
    static const uint8_t places[] = {5, 1, 2, 3, 7, 6, 10, 8, 9, 4, 11}; /* Of bits 2 to 12. */
    uint32_t distance = 0;
    for (unsigned i = 0; i < TS_COUNT(places); i++)
        distance |= ts_field(half, i + 2, i + 2) << places[i];
    return ts_sign_extend(distance, TS_COUNT(places) + 1);
}

void ts_riscv_find_branches(const struct ts_abi *abi, const struct ts_branch_search *search)
{
    const struct finder *finder = &(struct finder){abi, search};
    enum { JAL = 0x6f, AUIPC = 0x17, JALR = 0x67, RA = 1, T0 = 5 };
    enum { COMPRESSED_MASK = 0xe003, COMPRESSED_JAL = 0x2001 };
    EACH_OFFSET (at, finder->search, 2, 4) {
        uint32_t word = word_at(finder, at), opcode = ts_field(word, 6, 0);
        unsigned target = ts_field(word, 11, 7);
        if (opcode == JAL && (target <= RA || target == T0)) {
            uint32_t distance = word >> 31 << 20 | ts_field(word, 19, 12) << 12 |
                                ts_field(word, 20, 20) << 11 | ts_field(word, 30, 21) << 1;
            report(finder, at, (struct ts_branch){.is_call = target}, ts_sign_extend(distance, 21));
        } else if (abi->word_size == 4 && (word & COMPRESSED_MASK) == COMPRESSED_JAL) {
            report(finder, at, (struct ts_branch){.is_call = true}, compressed_jump_distance(word));
        } else if (opcode == AUIPC && at + 8 <= finder->search->readable) {
            uint32_t next = word_at(finder, at + 4);
            if (ts_field(next, 6, 0) == JALR && ts_field(next, 19, 15) == target &&
                ts_field(next, 11, 7) <= RA)
                report(finder, at, (struct ts_branch){.is_call = ts_field(next, 11, 7)},
                       ts_sign_extend(word >> 12, 20) * 4096 + ts_sign_extend(next >> 20, 12));
        }
    }
}

/* bl, blx, b.w and b<cond>.w */
static void find_thumb(const struct finder *finder)
{
    enum { PREFIX = 0x1e, PC_AHEAD = 4, NO_CONDITION = 14 };
    EACH_OFFSET (at, finder->search, 2, 4) {
        uint32_t word = word_at(finder, at), second = word >> 16;
        if (ts_field(word, 15, 11) != PREFIX || !(second >> 15))
            continue;
        bool links = ts_field(second, 14, 14), is_wide = ts_field(second, 12, 12);
        uint32_t sign = ts_field(word, 10, 10), j1 = ts_field(second, 13, 13);
        uint32_t j2 = ts_field(second, 11, 11), low = ts_field(second, 10, 0) << 1;
        struct ts_branch branch = {.from.mode = TS_MODE_POINTER_BIT,
                                   .to.mode = links && !is_wide ? 0 : TS_MODE_POINTER_BIT,
                                   .is_call = links,
                                   .conditional = !links && !is_wide};
        uint32_t far =
            sign << 24 | !(j1 ^ sign) << 23 | !(j2 ^ sign) << 22 | ts_field(word, 9, 0) << 12 | low;
        uint32_t near = sign << 20 | j2 << 19 | j1 << 18 | ts_field(word, 5, 0) << 12 | low;
        int64_t distance = branch.conditional ? ts_sign_extend(near, 21) : ts_sign_extend(far, 25);
        if (!branch.to.mode)
            distance -= (int64_t)((finder->search->address + at) % 4);
        if (branch.conditional ? ts_field(word, 9, 6) < NO_CONDITION : branch.to.mode || !(low % 4))
            report(finder, at, branch, distance + PC_AHEAD);
    }
}

/* Thumb code often reads as an ARM branch, but seldom as a run of unconditional instructions. */
static void find_arm(const struct finder *finder)
{
    enum { BRANCH = 5, ALWAYS = 14, EXCHANGE = 15, PC_AHEAD = 8, AROUND = 8 };
    const struct ts_branch_search *search = finder->search;
    EACH_OFFSET (at, search, 4, 4 + AROUND) {
        uint32_t word = word_at(finder, at), condition = word >> 28;
        if (ts_field(word, 27, 25) != BRANCH || condition < ALWAYS || at < AROUND)
            continue;
        unsigned unconditional = 0;
        for (size_t other = at - AROUND; other <= at + AROUND; other += 4)
            unconditional += other != at && word_at(finder, other) >> 28 == ALWAYS;
        bool exchanges = condition == EXCHANGE, bit = ts_field(word, 24, 24);
        if (unconditional == 2 * AROUND / 4)
            report(finder, at,
                   (struct ts_branch){.to.mode = exchanges, .is_call = exchanges || bit},
                   ts_sign_extend(word, 24) * 4 + (exchanges && bit ? 2 : 0) + PC_AHEAD);
    }
}

void ts_arm_find_branches(const struct ts_abi *abi, const struct ts_branch_search *search)
{
    find_thumb(&(struct finder){abi, search});
    find_arm(&(struct finder){abi, search});
}
