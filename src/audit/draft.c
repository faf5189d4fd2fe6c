/* Decides which directives a function needs, and which statements they go beside. */
#include "audit/draft.h"

#include "audit/cfi_writer.h"
#include "audit/check.h"
#include "audit/exidx_plan.h"
#include "audit/fix.h"
#include "core/base/sort.h"
#include "core/image/exidx.h"
#include "core/image/tables.h"
#include "core/isa/assembler.h"

/* What perf record --call-graph dwarf copies of the stack, unless it is told otherwise. */
enum { PERF_STACK_COPY = 8192 };

/* A range of statements, with both ends in it. */
struct draft_span {
    size_t first, last;
};

/* The work on one function. */
struct draft_job {
    struct ts_draft *draft;
    const struct ts_assembly *assembly;
    const struct ts_abi *abi;
    const struct ts_body *body;
    struct ts_plan plan;
    unsigned left_out;
    char *name;
    struct draft_span
        span;       /* Of the part that holds the entry; `first` is SIZE_MAX if it has none. */
    bool placeable; /* That span holds no other function. */
};

static size_t statement_at(const struct draft_job *job, uint64_t address)
{
    return ts_source_map_find(job->draft->map, address);
}

/* A prefix may be a statement of its own, so an instruction may have several. */
static struct draft_span statements_of(const struct draft_job *job, size_t index)
{
    const struct ts_step *step = ts_body_step(job->body, index);
    return (struct draft_span){statement_at(job, step->address),
                               statement_at(job, ts_step_end(step) - 1)};
}

static G_GNUC_PRINTF(3, 4) void note(const struct draft_job *job, size_t statement,
                                     const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *line =
        statement == SIZE_MAX
            ? g_strdup("")
            : g_strdup_printf(":%u", ts_statement(job->assembly, statement)->line);
    ts_fix_report(job->draft->notes, "%s%s: note: in %s: %s", job->draft->map->path, line,
                  job->name, text);
}

static void before(const struct draft_job *job, size_t statement, const char *directive)
{
    ts_edit_before(job->draft->edits, job->assembly, statement, directive);
}

static void after(const struct draft_job *job, size_t statement, const char *directive)
{
    ts_edit_after(job->draft->edits, job->assembly, statement, directive);
}

static bool makes_code(const struct draft_job *job, size_t statement)
{
    return job->draft->map->ranges[statement].end != 0;
}

/* Whether all that a statement makes, but for padding at its start, is this function's. */
static bool is_own(const struct draft_job *job, size_t statement)
{
    if (statement == SIZE_MAX)
        return false;
    struct ts_subject *subject = job->draft->subject;
    struct ts_range range = job->draft->map->ranges[statement];
    size_t count;
    const struct ts_function *functions = ts_subject_functions(subject, &count);
    for (size_t i = ts_count_up_to(functions, count, sizeof *functions, range.end - 1); i--;) {
        const struct ts_function *other = &functions[i];
        if (other->entry.address != job->body->function->entry.address && other->certain &&
            other->body.end > range.start &&
            ts_body_find(job->body, other->entry.address) == SIZE_MAX)
            return false;
        if (other->entry.address <= range.start)
            break;
    }
    return true;
}

/* A pair of directives must be on the same side of every conditional, so this takes in those that
 * the span only partly holds, as long as they have no other code. */
static struct draft_span balance(const struct draft_job *job, struct draft_span span)
{
    unsigned depth = UINT_MAX;
    for (size_t i = span.first; i <= span.last; i++)
        depth = MIN(depth, ts_statement(job->assembly, i)->depth);
    struct draft_span wide = span;
    for (const struct ts_statement *at = ts_statement(job->assembly, wide.first);
         wide.first && (at->depth > depth || at->kind == TS_STATEMENT_ELSE); at--)
        if (makes_code(job, --wide.first))
            return span;
    for (const struct ts_statement *at = ts_statement(job->assembly, wide.last);
         wide.last + 1 < job->assembly->statements->len &&
         (at->depth > depth || at->kind == TS_STATEMENT_ELSE);
         at++)
        if (makes_code(job, ++wide.last))
            return span;
    return wide;
}

static void find_span(struct draft_job *job)
{
    struct ts_range range = {job->body->function->body.start,
                             ts_body_end(job->draft->subject, job->body)};
    struct draft_span span = {statement_at(job, range.start), statement_at(job, range.end - 1)};
    job->placeable = is_own(job, span.first) && is_own(job, span.last) && span.first <= span.last;
    job->span = job->placeable ? balance(job, span) : span;
}

/* The statements that may hold a function's own directives: out to its neighbours' brackets or
 * code. */
static struct draft_span surroundings(const struct draft_job *job, const char *opener,
                                      const char *closer)
{
    struct draft_span span = job->span;
    while (span.first && !ts_statement_is(job->assembly, span.first, opener) &&
           !makes_code(job, span.first - 1) &&
           !ts_statement_is(job->assembly, span.first - 1, closer))
        span.first--;
    while (span.last + 1 < job->assembly->statements->len &&
           !ts_statement_is(job->assembly, span.last, closer) && !makes_code(job, span.last + 1) &&
           !ts_statement_is(job->assembly, span.last + 1, opener))
        span.last++;
    return span;
}

static bool is_any_of(const struct draft_job *job, size_t statement, const char *const *words)
{
    for (; *words; words++)
        if (ts_statement_is(job->assembly, statement, *words))
            return true;
    return false;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static size_t count_of(const struct draft_job *job, struct draft_span span,
                       const char *const *words)
{
    size_t count = 0;
    for (size_t i = span.first; i <= span.last; i++)
        count += is_any_of(job, i, words);
    return count;
}

static void remove_all(const struct draft_job *job, struct draft_span span,
                       const char *const *words, const char *const *spared)
{
    for (size_t i = span.first; i <= span.last; i++)
        if (is_any_of(job, i, words) && !is_any_of(job, i, spared))
            ts_edit_remove(job->draft->edits, job->assembly, i);
}

/* Forgets the rows that no directive can be put before, and says why. */
static bool drop_unplaceable_rows(struct draft_job *job)
{
    struct ts_plan_row *rows = job->plan.rows;
    size_t count = job->body->steps->len;
    bool dropped = false;
    for (size_t first = 0, end; first < count; first = end) {
        struct draft_span span = statements_of(job, first);
        bool uniform = true, proved = rows[first].rule;
        for (end = first + 1; end < count && statements_of(job, end).first == span.last; end++) {
            uniform &= ts_rows_agree(job->abi, rows[first], rows[end]);
            proved &= rows[end].rule != NULL;
            span.last = statements_of(job, end).last;
        }
        bool own = is_own(job, span.first) && is_own(job, span.last);
        if (own && proved && uniform)
            continue;
        if (!dropped || (own && proved))
            note(job, span.first, "%s",
                 !own ? "it comes from a macro or an included file that makes other code too; add "
                        "its directives there"
                 : !proved ? "the code does not show where the caller's frame is from here, so "
                             "that part has no CFI"
                           : "the frame changes inside this macro, so its instructions have no "
                             "CFI; add the directives to the macro");
        dropped = true;
        for (size_t i = first; i < end; i++)
            rows[i].rule = NULL;
    }
    return dropped;
}

/* Describes the steps from `first` that can share an FDE, and returns the next. */
static size_t add_fde(struct draft_job *job, size_t first, bool with_brackets)
{
    size_t end = first + 1;
    while (end < job->body->steps->len &&
           (!with_brackets || (ts_plan_continues(&job->plan, job->draft->subject, end) &&
                               statements_of(job, end).first >= statements_of(job, end - 1).last)))
        end++;
    struct draft_span span = balance(job, (struct draft_span){statements_of(job, first).first,
                                                              statements_of(job, end - 1).last});
    if (with_brackets)
        before(job, span.first, ".cfi_startproc");
    if (with_brackets && job->plan.uses_second_key)
        before(job, span.first, ".cfi_b_key_frame");
    g_autoptr(GPtrArray) directives = g_ptr_array_new_with_free_func(g_free);
    struct ts_cfi_writer writer = {job->abi, &job->plan, directives, .held = job->draft->held};
    for (size_t i = first; i < end; i++) {
        g_ptr_array_set_size(directives, 0);
        ts_cfi_write_row(&writer, job->plan.rows[i]);
        for (unsigned j = 0; j < directives->len; j++) {
            if (i == first)
                before(job, span.first, directives->pdata[j]);
            else
                after(job, statements_of(job, i - 1).last, directives->pdata[j]);
        }
    }
    if (with_brackets)
        after(job, span.last, ".cfi_endproc");
    return end;
}

#define CFI_SETTINGS                                                                               \
    ".cfi_personality", ".cfi_lsda", ".cfi_signal_frame", ".cfi_return_column", ".cfi_b_key_frame"

/* Takes out the rules of the CFI that is there. Its brackets go too, if they leave out some code.
 */
static bool clear_cfi(struct draft_job *job, bool keep_brackets)
{
    if (job->left_out & TS_DRAFT_REWRITES || !job->placeable)
        return false;
    struct draft_span span = surroundings(job, ".cfi_startproc", ".cfi_endproc");
    if (keep_brackets) {
        if (drop_unplaceable_rows(job))
            return false;
        remove_all(job, span, WORDS(".cfi_"),
                   WORDS(".cfi_sections", ".cfi_startproc", ".cfi_endproc", CFI_SETTINGS));
        return true;
    }
    size_t opened = count_of(job, span, WORDS(".cfi_startproc"));
    if (!opened || opened != count_of(job, span, WORDS(".cfi_endproc")) ||
        count_of(job, span, WORDS(CFI_SETTINGS)))
        return false;
    remove_all(job, span, WORDS(".cfi_"), WORDS(".cfi_sections"));
    return true;
}

static bool add_cfi(struct draft_job *job, bool is_faulty)
{
    size_t count = job->body->steps->len, covered = 0, in_first = 0;
    struct ts_table_entry entry, first = {0};
    for (size_t i = 0; i < count; i++) {
        uint64_t address = ts_body_step(job->body, i)->address;
        if (ts_tables_entry(job->draft->subject->code.tables, address, &entry) &&
            entry.source == TS_FROM_CFI) {
            first = covered++ ? first : entry;
            in_first += ts_range_holds(first.range, address);
        }
    }
    if (job->left_out & TS_DRAFT_CFI || (covered && !is_faulty))
        return false;
    bool keep_brackets = in_first == count;
    if (covered && !clear_cfi(job, keep_brackets)) {
        note(job, job->span.first,
             "its own CFI is faulty, and cannot be replaced from outside the macros that make it");
        return false;
    }
    if (covered)
        note(job, job->span.first, "its own CFI was faulty, and is replaced");
    if (!keep_brackets)
        drop_unplaceable_rows(job);
    bool added = false;
    for (size_t i = 0; i < count;
         i = job->plan.rows[i].rule ? add_fde(job, i, !keep_brackets) : i + 1)
        added |= job->plan.rows[i].rule != NULL;
    job->draft->adds_cfi |= added;
    return added;
}

static bool has_exidx(const struct draft_job *job)
{
    const struct ts_image *image = job->draft->subject->image;
    size_t index;
    return ts_exidx_find(image, job->body->function->body.end - 1, &index) &&
           ts_exidx_entry(image, index).range.start >=
               job->draft->map->ranges[statement_at(job, job->body->function->body.start)].start;
}

static bool add_exidx(struct draft_job *job, bool is_faulty)
{
    if (!job->abi->assembler->uses_exidx || !job->placeable ||
        job->draft->left_out & TS_DRAFT_EXIDX)
        return false;
    bool exists = has_exidx(job);
    if (exists && (!is_faulty || job->left_out & (TS_DRAFT_REWRITES | TS_DRAFT_EXIDX)))
        return false;
    const char *reason = "no one description is right at all its calls";
    g_autoptr(GArray) directives =
        job->left_out & TS_DRAFT_EXIDX ? NULL : ts_plan_exidx(&job->plan, job->abi, &reason);
    if (!directives)
        note(job, job->span.first,
             ".ARM.exidx cannot describe it, since %s; C++ exceptions and backtrace(3) stop here",
             reason);
    if (exists && !directives)
        return false;
    if (exists)
        remove_all(job, surroundings(job, ".fnstart", ".fnend"),
                   WORDS(".save", ".vsave", ".pad", ".setfp", ".movsp"), WORDS(NULL));
    else
        before(job, job->span.first, ".fnstart");
    for (unsigned i = 0; directives && i < directives->len; i++) {
        const struct ts_exidx_directive *directive =
            &g_array_index(directives, struct ts_exidx_directive, i);
        size_t statement = statements_of(job, directive->step).last;
        after(job, CLAMP(statement, job->span.first, job->span.last), directive->text);
    }
    if (!directives)
        after(job, job->span.last, ".cantunwind");
    if (!exists)
        after(job, job->span.last, ".fnend");
    return true;
}

/* The first of the labels that lead straight to a statement, or the statement itself. */
static size_t first_label(const struct draft_job *job, size_t statement)
{
    while (statement && ts_statement(job->assembly, statement - 1)->kind == TS_STATEMENT_LABEL)
        statement--;
    return statement;
}

static void remove_directives_for(const struct draft_job *job, const char *directive,
                                  const char *symbol)
{
    for (size_t i = 0; i < job->assembly->statements->len; i++) {
        g_autofree char *name = ts_statement_is(job->assembly, i, directive)
                                    ? ts_statement_name(job->assembly, i)
                                    : NULL;
        if (name && !strcmp(name, symbol))
            ts_edit_remove(job->draft->edits, job->assembly, i);
    }
}

static void describe_symbol(const struct draft_job *job, const struct ts_symbol *symbol,
                            uint64_t size)
{
    bool is_plain =
        !symbol->name[strspn(symbol->name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.$")];
    g_autofree char *name = g_strdup_printf(is_plain ? "%s" : "\"%s\"", symbol->name);
    if (symbol->kind != TS_SYMBOL_FUNCTION && !(job->left_out & TS_DRAFT_TYPES)) {
        g_autofree char *type =
            g_strdup_printf(".type %s, %s", name, job->abi->assembler->function_type);
        if (symbol->kind == TS_SYMBOL_DATA)
            remove_directives_for(job, ".type", symbol->name);
        size_t entry = statement_at(job, symbol->address);
        before(job,
               first_label(job, ts_statement(job->assembly, entry)->depth >
                                        ts_statement(job->assembly, job->span.first)->depth
                                    ? job->span.first
                                    : entry),
               type);
    }
    if (symbol->size == size)
        return;
    if (symbol->size)
        remove_directives_for(job, ".size", symbol->name);
    /* A symbol that is a descriptor's is not in the code's section. */
    bool is_descriptor = job->abi->has_descriptors && symbol->kind == TS_SYMBOL_FUNCTION;
    g_autofree char *text = is_descriptor
                                ? g_strdup_printf(".size %s, %" G_GUINT64_FORMAT, name, size)
                                : g_strdup_printf(".size %s, .-%s", name, name);
    after(job, job->span.last, text);
}

/* The best name, and each exported alias. */
static void describe_symbols(const struct draft_job *job)
{
    const struct ts_image *image = job->draft->subject->image;
    uint64_t entry = job->body->function->entry.address;
    if (!job->placeable) {
        note(job, job->span.first,
             "its .type and .size belong in the macro or the included file that makes it");
        return;
    }
    uint64_t size = ts_body_end(job->draft->subject, job->body) - entry;
    size_t first =
        ts_count_up_to(image->symbols, image->symbol_count, sizeof *image->symbols, entry - 1);
    for (size_t i = first; i < image->symbol_count && image->symbols[i].address == entry; i++)
        if (i == first || image->symbols[i].global)
            describe_symbol(job, &image->symbols[i], size);
    job->draft->sized++;
}

/* What stays in perf's way although the tables are right. gdb reads the whole stack. */
static void warn_of_perf(const struct draft_job *job)
{
    size_t deep = SIZE_MAX, below = SIZE_MAX, held = SIZE_MAX;
    for (size_t i = job->body->steps->len; i--;) {
        const struct ts_step *step = ts_body_step(job->body, i);
        const struct ts_expression *ra = step->rule ? &step->rule->return_address : NULL;
        int32_t slot;
        if (!ra)
            continue;
        if (step->depth >= PERF_STACK_COPY)
            deep = i;
        if ((step->rule->cfa.loads && step->rule->cfa.base == job->abi->sp &&
             step->rule->cfa.offsets[0] < 0) ||
            (ts_is_frame_slot(ra, &slot) && step->depth != TS_DEPTH_UNKNOWN &&
             -slot > step->depth + (int32_t)ts_abi_pushed_by_call(job->abi)))
            below = i;
        if (step->kind == TS_STEP_CALL && ts_is_register_sum(ra) &&
            TS_BIT(ra->base) & job->draft->held)
            held = i;
    }
    if (deep != SIZE_MAX)
        note(job, statements_of(job, deep).first,
             "its frame is larger than the %d bytes of stack that perf copies; "
             "use --call-graph dwarf,65528, which is the most that it can",
             PERF_STACK_COPY);
    if (below != SIZE_MAX)
        note(job, statements_of(job, below).first,
             "the way to the caller is kept below the stack pointer, which perf does not copy");
    if (held != SIZE_MAX)
        note(job, statements_of(job, held).first,
             "the return address stays in %s across this call; gdb follows that, but perf "
             "does not with frame pointers, nor where its unwinder drops scratch registers",
             job->abi->register_names[ts_body_step(job->body, held)->rule->return_address.base]);
}

static void warn_of_conditionals(const struct draft_job *job)
{
    for (size_t i = job->span.first; job->placeable && i <= job->span.last; i++) {
        if (ts_statement(job->assembly, i)->kind == TS_STATEMENT_IF) {
            note(job, i,
                 "the directives fit the code that these flags select; check the other builds too");
            return;
        }
    }
}

void ts_draft_function(void *context, struct ts_body *body)
{
    struct ts_draft *draft = context;
    struct ts_subject *subject = draft->subject;
    g_autofree char *name = ts_subject_name(subject, body->function);
    void *own = g_hash_table_lookup(draft->left_out_of, ts_draft_key(subject, body->function));
    struct draft_job job = {draft,
                            &draft->map->assembly,
                            subject->abi,
                            body,
                            .left_out = draft->left_out | GPOINTER_TO_UINT(own),
                            .name = name};
    if (!body->proved) {
        if (body->function->certain || ts_symbol_at(subject->image, body->function->entry.address))
            note(&job, statement_at(&job, body->function->entry.address),
                 "the code does not return as a function does, so it is left as it is");
        return;
    }
    g_autoptr(GArray) findings = ts_findings_create();
    ts_check_tables(subject, body, findings);
    ts_check_symbol(subject, body, findings);
    bool faulty_cfi = false, faulty_exidx = false, faulty_symbol = false;
    for (unsigned i = 0; i < findings->len; i++) {
        const struct ts_finding *finding = &g_array_index(findings, struct ts_finding, i);
        *(finding->kind == TS_FINDING_SYMBOL ? &faulty_symbol
          : finding->table == TS_FROM_EXIDX  ? &faulty_exidx
                                             : &faulty_cfi) = true;
    }
    if (body->incomplete)
        ts_body_add_unreached(body, subject);
    find_span(&job);
    ts_plan_init(&job.plan, subject, body, !(job.left_out & TS_DRAFT_EARLY_SLOTS));
    unsigned edits_before = draft->edits->len;
    bool described = add_exidx(&job, faulty_exidx);
    described |= add_cfi(&job, faulty_cfi);
    draft->described += described;
    if (faulty_symbol)
        describe_symbols(&job);
    warn_of_perf(&job);
    if (described && draft->edits->len > edits_before)
        warn_of_conditionals(&job);
    ts_plan_deinit(&job.plan);
}
