#include "audit/visit.h"

#include "base/parallel.h"
#include "base/progress.h"

enum { FUNCTIONS_IN_A_BATCH = 8, BYTES_FOR_A_THREAD = 32 << 10 };

struct visits {
    struct ts_subject *subject;
    const struct ts_visitor *visitor;
    const struct ts_function *functions;
    size_t count;
};

/* Stands for the result of a function that has to be visited in its turn. */
static char deferred;

static void *visit_one(const struct visits *visits, struct ts_subject *subject, size_t index)
{
    const struct ts_visitor *visitor = visits->visitor;
    if (ts_subject_gave_up(subject))
        return NULL;
    g_auto(ts_body) body;
    ts_body_init(&body, subject, &visits->functions[index], !visitor->lists_all);
    return body.must_wait ? &deferred : visitor->visit(visitor->context, &body);
}

static void hand_over(const struct visits *visits, void *result)
{
    if (result)
        visits->visitor->take(visits->visitor->context, result);
}

/* What a walk finds depends on where functions start, so each thread first finds them all. */
static void *start_thread(void *context)
{
    const struct visits *visits = context;
    struct ts_subject *subject = ts_subject_create(visits->subject->binary);
    size_t count;
    ts_subject_functions(subject, &count);
    return subject;
}

static void finish_thread(void *context, void *state)
{
    struct ts_subject *first = ((const struct visits *)context)->subject, *subject = state;
    first->code.effort = MAX(first->code.effort, subject->code.effort);
    first->arenas.cache.exhausted |= ts_subject_gave_up(subject);
    ts_subject_destroy(subject);
}

static void *visit_in_any_order(void *context, void *state, size_t index)
{
    const struct visits *visits = context;
    struct ts_subject *subject = state;
    if (!visits->functions[index].certain && !visits->visitor->lists_all)
        return NULL;
    subject->defers_adoption = true;
    void *result = visit_one(visits, subject, index);
    subject->defers_adoption = false;
    return result;
}

static void take_in_order(void *context, size_t index, void *result)
{
    const struct visits *visits = context;
    if (!visits->visitor->lists_all && !visits->subject->single_threaded)
        ts_progress("Following the code", index, visits->count);
    hand_over(visits, result == &deferred ? visit_one(visits, visits->subject, index) : result);
}

static unsigned threads_for(const struct visits *visits)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < visits->count; i++)
        bytes += visits->functions[i].body.end - visits->functions[i].body.start;
    return visits->subject->single_threaded ? 1 : ts_analysis_threads(bytes / BYTES_FOR_A_THREAD);
}

void ts_subject_visit(struct ts_subject *subject, const struct ts_visitor *visitor)
{
    struct visits visits = {subject, visitor, NULL, 0};
    visits.functions = ts_subject_functions(subject, &visits.count);
    ts_run_jobs(&(struct ts_jobs){&visits, visits.count, FUNCTIONS_IN_A_BATCH, threads_for(&visits),
                                  subject, start_thread, finish_thread, visit_in_any_order,
                                  take_in_order});
    for (size_t i = 0; i < visits.count && !visitor->lists_all; i++)
        if (!visits.functions[i].certain &&
            !g_hash_table_contains(subject->adopters, &visits.functions[i].entry.address))
            hand_over(&visits, visit_one(&visits, subject, i));
    if (!subject->single_threaded)
        ts_progress_clear();
}
