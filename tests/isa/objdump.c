#include "isa/subject.h"
#include "support/fixture.h"
#include "support/unit.h"

#include <inttypes.h>

enum { MAX_REPORTS = 20 };

/* "  2a4c0:\tf8 5f 0c 01 \tmnemonic operands". A group of digits is a number, in target order. */
static bool parse_line(const struct ts_abi *abi, char *text, struct listed *line)
{
    char *end;
    *line = (struct listed){.address = g_ascii_strtoull(text, &end, 16)};
    if (end == text || !g_str_has_prefix(end, ":\t"))
        return false;
    for (text = end + 2; g_ascii_isxdigit(*text); text = end + strspn(end, " ")) {
        uint64_t number = g_ascii_strtoull(text, &end, 16);
        line->group = (unsigned)(end - text) / 2;
        if (line->length + line->group > sizeof line->bytes)
            return false;
        for (unsigned i = 0; i < line->group; i++)
            line->bytes[line->length++] =
                (uint8_t)(number >> 8 * (abi->big_endian ? line->group - 1 - i : i));
    }
    line->text = text + 1;
    return *text == '\t';
}

const GArray *listing_of(const struct subject *subject, const char *path)
{
    static GSList *kept;
    const struct ts_abi *abi = ts_abi_named(subject->abi);
    char *text = fixture_shell("%s-objdump -d --insn-width=16 %s '%s'", abi->triplet,
                               subject->objdump_options ?: "", path);
    GArray *listing = g_array_new(false, false, sizeof(struct listed));
    kept = g_slist_prepend(g_slist_prepend(kept, text), listing);
    for (char *end; (end = strchr(text, '\n')); text = end + 1) {
        struct listed line;
        *end = '\0';
        if (parse_line(abi, text, &line) && (!subject->is_code || subject->is_code(&line)))
            g_array_append_val(listing, line);
    }
    assert_true(listing->len > 0);
    return listing;
}

const GArray *listing_of_libc(const struct subject *subject)
{
    g_autofree char *path =
        fixture_shell("%s-gcc -print-file-name=libc.so.6", ts_abi_named(subject->abi)->triplet);
    const GArray *listing = listing_of(subject, g_strchomp(path));
    assert_true(listing->len > 100000);
    return listing;
}

const GArray *listing_of_source(const struct subject *subject, const char *options,
                                const char *source)
{
    g_autofree char *input = fixture_path("listed.s"), *object = fixture_path("listed.o");
    g_autofree char *text = g_strconcat(source, "\n", NULL);
    assert_true(g_file_set_contents(input, text, -1, NULL));
    g_free(fixture_shell("%s-as %s -o '%s' '%s'", ts_abi_named(subject->abi)->triplet, options,
                         object, input));
    return listing_of(subject, object);
}

static bool decode_line(const struct subject *subject, const struct listed *line,
                        struct ts_instruction *out)
{
    const struct ts_abi *abi = ts_abi_named(subject->abi);
    return abi->decode(abi, line->bytes, line->length,
                       (struct ts_place){line->address, subject->mode}, out);
}

/* objdump gives the addresses that it works out as "26a40 <symbol>". */
static bool named_address(const char *text, uint64_t *address)
{
    const char *start = strstr(text, " <");
    if (!start)
        return false;
    while (start > text && g_ascii_isxdigit(start[-1]))
        start--;
    *address = g_ascii_strtoull(start, NULL, 16);
    return true;
}

static const char *address_fault(const struct ts_instruction *instruction, const char *text)
{
    uint64_t address = 0;
    bool named = named_address(text, &address);
    if (instruction->transfer == TS_TRANSFER_JUMP || instruction->transfer == TS_TRANSFER_CALL)
        return named && address == instruction->destination ? NULL : "destination";
    for (unsigned i = 0; named && i < instruction->op_count; i++) {
        const struct ts_op *op = &instruction->ops[i];
        if (op->flags & TS_OP_PC_RELATIVE && !(op->flags & TS_OP_LINK) && op->a == TS_NO_REGISTER &&
            op->b == TS_NO_REGISTER && (uint64_t)op->immediate != address)
            return "pc-relative address";
    }
    return NULL;
}

static const char *fault_in(const struct subject *subject, const struct listed *line,
                            const GRegex *calls, const GRegex *transfers)
{
    struct ts_instruction instruction;
    if (!decode_line(subject, line, &instruction))
        return "refused";
    if (instruction.length != line->length)
        return "length";
    bool is_call = g_regex_match(calls, line->text, 0, NULL);
    if (is_call != (instruction.transfer == TS_TRANSFER_CALL ||
                    instruction.transfer == TS_TRANSFER_INDIRECT_CALL))
        return "call";
    if (!is_call &&
        g_regex_match(transfers, line->text, 0, NULL) != (instruction.transfer != TS_TRANSFER_NONE))
        return "transfer";
    return address_fault(&instruction, line->text);
}

void check_against_objdump(const struct subject *subject, const GArray *listing)
{
    GRegexCompileFlags flags = G_REGEX_ANCHORED | G_REGEX_OPTIMIZE | G_REGEX_RAW;
    g_autoptr(GRegex) calls = g_regex_new(subject->calls, flags, 0, NULL);
    g_autoptr(GRegex) transfers = g_regex_new(subject->transfers, flags, 0, NULL);
    unsigned faults = 0;
    for (unsigned i = 0; i < listing->len; i++) {
        const struct listed *line = &g_array_index(listing, struct listed, i);
        const char *fault = fault_in(subject, line, calls, transfers);
        if (fault && faults++ < MAX_REPORTS)
            print_error("%s: %" PRIx64 ": %s\n", fault, line->address, line->text);
    }
    print_message("%s: %u of %u instructions agree with objdump\n", subject->abi,
                  listing->len - faults, listing->len);
    assert_int_equal(faults, 0);
}

void check_description(const struct subject *subject, const char *options, const char *source,
                       const char *expected)
{
    const GArray *listing = listing_of_source(subject, options, source);
    struct ts_instruction instruction;
    g_autofree char *text = decode_line(subject, (const struct listed *)listing->data, &instruction)
                                ? describe_instruction(ts_abi_named(subject->abi), &instruction)
                                : g_strdup("refused");
    assert_string_equal(text, expected);
}

void check_refusals(const struct subject *subject, const char *options, const char *directive,
                    double refused, double accepted)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GString) source = g_string_new("");
    const struct ts_abi *abi = ts_abi_named(subject->abi);
    /* On RISC-V, the low bits say how long an instruction is. */
    uint32_t long_form = abi->instruction_alignment < 4 ? 3 : 0, longer_form = long_form ? 0x1f : 0;
    for (unsigned i = 0; i < 50000; i++) {
        uint32_t word = g_rand_int(random) | long_form;
        if (!longer_form || (word & longer_form) != longer_form)
            g_string_append_printf(source, "%s %#x\n", directive, word);
    }
    const GArray *listing = listing_of_source(subject, options, source->str);
    unsigned counts[2][2] = {0};
    for (unsigned i = 0; i < listing->len; i++) {
        const struct listed *line = &g_array_index(listing, struct listed, i);
        struct ts_instruction instruction;
        counts[line->text[0] != '.'][decode_line(subject, line, &instruction)]++;
    }
    double known = counts[true][false] + counts[true][true];
    print_message("%s: refuses %u of %.0f words that objdump knows, and %u of %.0f others\n",
                  subject->abi, counts[true][false], known, counts[false][false],
                  listing->len - known);
    assert_true(counts[true][false] <= refused * known);
    assert_true(counts[false][true] <= accepted * (listing->len - known));
}
