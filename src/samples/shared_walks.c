#include "samples/shared_walks.h"

#include "base/intern.h"

#include <glib.h>

struct shared_walk {
    uint64_t key;
    const struct ts_walked *walked;
};

struct image_walks {
    struct ts_exchange exchange;
    GMutex lock;
    TS_INTERNED(struct shared_walk) walks;
};

struct ts_shared_walks {
    GMutex lock;
    GHashTable *by_image;
    GArray *kept; /* struct ts_arenas */
};

static const struct ts_walked *get(struct ts_exchange *exchange, uint64_t key)
{
    struct image_walks *image = (struct image_walks *)exchange;
    struct shared_walk wanted = {.key = key};
    g_mutex_lock(&image->lock);
    uint32_t index = ts_intern_find(&image->walks, &wanted, key);
    const struct ts_walked *walked = index == TS_NONE ? NULL : image->walks.items[index].walked;
    g_mutex_unlock(&image->lock);
    return walked;
}

static void put(struct ts_exchange *exchange, uint64_t key, const struct ts_walked *walked)
{
    struct image_walks *image = (struct image_walks *)exchange;
    struct shared_walk walk = {key, walked};
    g_mutex_lock(&image->lock);
    ts_intern(&image->walks, &walk, key);
    g_mutex_unlock(&image->lock);
}

static void destroy_image(void *data)
{
    struct image_walks *image = data;
    ts_intern_deinit(&image->walks.table);
    g_mutex_clear(&image->lock);
    g_free(image);
}

struct ts_shared_walks *ts_shared_walks_create(void)
{
    struct ts_shared_walks *walks = g_new(struct ts_shared_walks, 1);
    g_mutex_init(&walks->lock);
    walks->by_image = g_hash_table_new_full(NULL, NULL, NULL, destroy_image);
    walks->kept = g_array_new(false, false, sizeof(struct ts_arenas));
    return walks;
}

void ts_shared_walks_destroy(struct ts_shared_walks *walks)
{
    for (guint i = 0; i < walks->kept->len; i++)
        ts_arenas_deinit(&g_array_index(walks->kept, struct ts_arenas, i));
    g_array_unref(walks->kept);
    g_hash_table_unref(walks->by_image);
    g_mutex_clear(&walks->lock);
    g_free(walks);
}

struct ts_exchange *ts_shared_walks_of(struct ts_shared_walks *walks, const struct ts_image *image)
{
    g_mutex_lock(&walks->lock);
    struct image_walks *found = g_hash_table_lookup(walks->by_image, image);
    if (!found) {
        found = g_new0(struct image_walks, 1);
        found->exchange = (struct ts_exchange){get, put};
        g_mutex_init(&found->lock);
        g_hash_table_insert(walks->by_image, (void *)image, found);
    }
    g_mutex_unlock(&walks->lock);
    return &found->exchange;
}

void ts_shared_walks_keep(struct ts_shared_walks *walks, const struct ts_arenas *arenas)
{
    g_mutex_lock(&walks->lock);
    g_array_append_vals(walks->kept, arenas, 1);
    g_mutex_unlock(&walks->lock);
}
