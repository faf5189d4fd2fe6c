/* The links that the runtime looks up. We search our own records, and only write to its lists. */
#include "trace/x86/space.h"

static struct ts_link_record *record_at(const struct ts_x86_space *space, uint32_t index)
{
    return &g_array_index(space->links, struct ts_link_record, index);
}

static uint32_t *own_bucket(const struct ts_x86_space *space, uint32_t bucket)
{
    return &g_array_index(space->link_buckets, uint32_t, bucket);
}

static uint32_t shared_offset(const struct ts_x86_space *space, uint32_t index)
{
    return index ? (char *)ts_shared_link(space, index) - (char *)space->process : 0;
}

/* Makes `next` follow the link `before` in both lists, or with 0 head them. */
static void chain(struct ts_x86_space *space, uint32_t bucket, uint32_t before, uint32_t next)
{
    *(before ? &record_at(space, before)->next : own_bucket(space, bucket)) = next;
    __atomic_store_n(before ? &ts_shared_link(space, before)->next
                            : &space->process->buckets[bucket],
                     shared_offset(space, next), __ATOMIC_RELEASE);
}

uint32_t ts_kept_link(const struct ts_x86_space *space, uint64_t key, uint64_t target)
{
    uint32_t index = *own_bucket(space, ts_link_bucket(key, target));
    while (index &&
           (record_at(space, index)->key != key || record_at(space, index)->target != target))
        index = record_at(space, index)->next;
    return index;
}

void ts_keep_link(struct ts_x86_space *space, const struct ts_link *link, uint64_t arrival,
                  uint32_t guard)
{
    uint32_t bucket = ts_link_bucket(link->key, link->target), index = space->links->len;
    struct ts_link_record record = {link->key, link->target, arrival, guard, 0};
    g_array_append_val(space->links, record);
    *ts_shared_link(space, index) = *link;
    chain(space, bucket, index, *own_bucket(space, bucket));
    chain(space, bucket, 0, index);
}

void ts_retire_links(struct ts_x86_space *space, struct ts_range range)
{
    for (uint32_t bucket = 0; bucket < TS_LINK_BUCKETS; bucket++)
        for (uint32_t index = *own_bucket(space, bucket), before = 0; index;
             index = record_at(space, index)->next) {
            const struct ts_link_record *link = record_at(space, index);
            if (!ts_range_holds(range, link->target) && !ts_range_holds(range, link->arrival)) {
                before = index;
                continue;
            }
            if (link->guard) /* A branch of no distance: every target now falls to the next. */
                space->assembler.code[link->guard - 1] = 0;
            chain(space, bucket, before, link->next);
        }
}
