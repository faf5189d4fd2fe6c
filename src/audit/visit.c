#include "audit/visit.h"

#include "base/parallel.h"
#include "base/progress.h"

enum { FUNCTIONS_IN_A_BATCH = 8, BYTES_FOR_A_THREAD = 32 << 10 };

struct tour {
    struct ts_subject *subject;
    const struct ts_visitor *visitor;
    const struct ts_function *functions;
    size_t count;
};

/* Stands for the result of a function that has to be visited in its turn. */
static char deferred;

static void *visit_one(const struct tour *tour, struct ts_subject *subject, size_t index)
{
    const struct ts_visitor *visitor = tour->visitor;
    if (ts_subject_gave_up(subject))
        return NULL;
    g_auto(ts_body) body;
    ts_body_init(&body, subject, &tour->functions[index], !visitor->lists_all);
    return body.must_wait ? &deferred : visitor->visit(visitor->context, &body);
}

static void hand_over(const struct tour *tour, void *result)
{
    if (result)
        tour->visitor->take(tour->visitor->context, result);
}

/* What a walk finds depends on where functions start, so each thread first finds them all. */
static void *start_thread(void *context)
{
    const struct tour *tour = context;
    struct ts_subject *subject = ts_subject_create(tour->subject->binary);
    size_t count;
    ts_subject_functions(subject, &count);
    return subject;
}

static void finish_thread(void *context, void *state)
{
    struct ts_subject *first = ((const struct tour *)context)->subject, *subject = state;
    first->code.effort = MAX(first->code.effort, subject->code.effort);
    first->arenas.cache.exhausted |= ts_subject_gave_up(subject);
    ts_subject_destroy(subject);
}

static void *visit_in_any_order(void *context, void *state, size_t index)
{
    const struct tour *tour = context;
    struct ts_subject *subject = state;
    if (!tour->functions[index].certain && !tour->visitor->lists_all)
        return NULL;
    subject->defers_adoption = true;
    void *result = visit_one(tour, subject, index);
    subject->defers_adoption = false;
    return result;
}

static void take_in_order(void *context, size_t index, void *result)
{
    const struct tour *tour = context;
    if (!tour->visitor->lists_all && !tour->subject->single_threaded)
        ts_progress("Following the code", index, tour->count);
    hand_over(tour, result == &deferred ? visit_one(tour, tour->subject, index) : result);
}

static unsigned threads_for(const struct tour *tour)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < tour->count; i++)
        bytes += tour->functions[i].body.end - tour->functions[i].body.start;
    return tour->subject->single_threaded ? 1 : ts_analysis_threads(bytes / BYTES_FOR_A_THREAD);
}

void ts_subject_visit(struct ts_subject *subject, const struct ts_visitor *visitor)
{
    struct tour tour = {subject, visitor, NULL, 0};
    tour.functions = ts_subject_functions(subject, &tour.count);
    ts_run_jobs(&(struct ts_jobs){&tour, tour.count, FUNCTIONS_IN_A_BATCH, threads_for(&tour),
                                  subject, start_thread, finish_thread, visit_in_any_order,
                                  take_in_order});
    for (size_t i = 0; i < tour.count && !visitor->lists_all; i++)
        if (!tour.functions[i].certain &&
            !g_hash_table_contains(subject->adopters, &tour.functions[i].entry.address))
            hand_over(&tour, visit_one(&tour, subject, i));
    if (!subject->single_threaded)
        ts_progress_clear();
}
