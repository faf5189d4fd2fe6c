#include "audit/visit.h"

#include "base/parallel.h"
#include "base/progress.h"

enum { FUNCTIONS_IN_A_BATCH = 8, BYTES_FOR_A_THREAD = 32 << 10 };

struct pass {
    struct ts_subject *subject;
    const struct ts_visitor *visitor;
    const struct ts_function *functions;
    size_t count;
};

/* Stands for the result of a function that has to be visited in its turn. */
static char deferred;

static void *visit_one(const struct pass *pass, struct ts_subject *subject, size_t index)
{
    const struct ts_visitor *visitor = pass->visitor;
    if (ts_subject_gave_up(subject))
        return NULL;
    g_auto(ts_body) body;
    ts_body_init(&body, subject, &pass->functions[index], !visitor->lists_all);
    return body.must_wait ? &deferred : visitor->visit(visitor->context, &body);
}

static void hand_over(const struct pass *pass, void *result)
{
    if (result)
        pass->visitor->take(pass->visitor->context, result);
}

/* What a walk finds depends on where functions start, so each thread first finds them all. */
static void *start_thread(void *context)
{
    const struct pass *pass = context;
    struct ts_subject *subject = ts_subject_create(pass->subject->binary);
    size_t count;
    ts_subject_functions(subject, &count);
    return subject;
}

static void finish_thread(void *context, void *state)
{
    struct ts_subject *first = ((const struct pass *)context)->subject, *subject = state;
    first->code.effort = MAX(first->code.effort, subject->code.effort);
    first->arenas.cache.exhausted |= ts_subject_gave_up(subject);
    ts_subject_destroy(subject);
}

static void *visit_in_any_order(void *context, void *state, size_t index)
{
    const struct pass *pass = context;
    struct ts_subject *subject = state;
    if (!pass->functions[index].certain && !pass->visitor->lists_all)
        return NULL;
    subject->defers_adoption = true;
    void *result = visit_one(pass, subject, index);
    subject->defers_adoption = false;
    return result;
}

static void take_in_order(void *context, size_t index, void *result)
{
    const struct pass *pass = context;
    if (!pass->visitor->lists_all && !pass->subject->single_threaded)
        ts_progress("Following the code", index, pass->count);
    hand_over(pass, result == &deferred ? visit_one(pass, pass->subject, index) : result);
}

static unsigned threads_for(const struct pass *pass)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < pass->count; i++)
        bytes += pass->functions[i].body.end - pass->functions[i].body.start;
    return pass->subject->single_threaded ? 1 : ts_analysis_threads(bytes / BYTES_FOR_A_THREAD);
}

void ts_subject_visit(struct ts_subject *subject, const struct ts_visitor *visitor)
{
    struct pass pass = {subject, visitor, NULL, 0};
    pass.functions = ts_subject_functions(subject, &pass.count);
    ts_run_jobs(&(struct ts_jobs){&pass, pass.count, FUNCTIONS_IN_A_BATCH, threads_for(&pass),
                                  subject, start_thread, finish_thread, visit_in_any_order,
                                  take_in_order});
    for (size_t i = 0; i < pass.count && !visitor->lists_all; i++)
        if (!pass.functions[i].certain &&
            !g_hash_table_contains(subject->adopters, &pass.functions[i].entry.address))
            hand_over(&pass, visit_one(&pass, subject, i));
    if (!subject->single_threaded)
        ts_progress_clear();
}
