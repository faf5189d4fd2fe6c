#include "space/shared_analysis.h"

#include "base/intern.h"
#include "base/lock.h"

struct finding {
    uint64_t key, kind;

    uintptr_t value;
};

struct image_findings {
    struct ts_exchange exchange;
    GMutex lock;
    TS_INTERNED(struct finding) all;
};

struct ts_shared_analysis {
    GMutex lock;
    GHashTable *by_image;
    GArray *kept; /* struct ts_arenas */
};

static uintptr_t get(struct ts_exchange *exchange, enum ts_learnt kind, uint64_t key)
{
    struct image_findings *image = (struct image_findings *)exchange;
    struct finding wanted = {key, kind, 0};
    ts_lock_briefly(&image->lock);
    uint32_t index = ts_intern_find(&image->all, &wanted, kind);
    uintptr_t value = index == TS_NONE ? 0 : image->all.items[index].value;
    g_mutex_unlock(&image->lock);
    return value;
}

static void put(struct ts_exchange *exchange, enum ts_learnt kind, uint64_t key, uintptr_t value)
{
    struct image_findings *image = (struct image_findings *)exchange;
    struct finding finding = {key, kind, value};
    ts_lock_briefly(&image->lock);
    uint32_t index = ts_intern(&image->all, &finding, kind);
    image->all.items[index].value = value;
    g_mutex_unlock(&image->lock);
}

static void destroy_image(void *data)
{
    struct image_findings *image = data;
    ts_intern_deinit(&image->all.table);
    g_mutex_clear(&image->lock);
    g_free(image);
}

struct ts_shared_analysis *ts_shared_analysis_create(void)
{
    struct ts_shared_analysis *shared = g_new(struct ts_shared_analysis, 1);
    g_mutex_init(&shared->lock);
    shared->by_image = g_hash_table_new_full(NULL, NULL, NULL, destroy_image);
    shared->kept = g_array_new(false, false, sizeof(struct ts_arenas));
    return shared;
}

void ts_shared_analysis_destroy(struct ts_shared_analysis *shared)
{
    for (guint i = 0; i < shared->kept->len; i++)
        ts_arenas_deinit(&g_array_index(shared->kept, struct ts_arenas, i));
    g_array_unref(shared->kept);
    g_hash_table_unref(shared->by_image);
    g_mutex_clear(&shared->lock);
    g_free(shared);
}

struct ts_exchange *ts_shared_analysis_of(struct ts_shared_analysis *shared,
                                          const struct ts_image *image)
{
    g_mutex_lock(&shared->lock);
    struct image_findings *found = g_hash_table_lookup(shared->by_image, image);
    if (!found) {
        found = g_new0(struct image_findings, 1);
        found->exchange = (struct ts_exchange){get, put};
        g_mutex_init(&found->lock);
        g_hash_table_insert(shared->by_image, (void *)image, found);
    }
    g_mutex_unlock(&shared->lock);
    return &found->exchange;
}

void ts_shared_analysis_keep(struct ts_shared_analysis *shared, const struct ts_arenas *arenas)
{
    g_mutex_lock(&shared->lock);
    g_array_append_vals(shared->kept, arenas, 1);
    g_mutex_unlock(&shared->lock);
}
