#include "trace/x86/spares.h"

#include "process/tasks.h"

#include <sys/personality.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_SPARES = 24, MOST_SPARE_BYTES = 128 << 20 };

void ts_spares_add(GQueue *spares, struct ts_x86_space *space)
{
    /* A budget of contexts is for one process. */
    if (!space->reusable || (space->origin.parent && space->mapping_changes) ||
        !space->region.remote || space->region.id < 0 || space->all_changeable ||
        space->nowhere.blocks->len ||
        space->table->contexts > space->request->layout.max_contexts / 16 ||
        ts_trace_space_divisor() > 1) {
        ts_space_destroy(space);
        return;
    }
    ts_space_end_run(space);
    g_queue_push_head(spares, space);
    size_t bytes = 0;
    for (const GList *item = spares->head; item; item = item->next)
        bytes += ((const struct ts_x86_space *)item->data)->assembler.at;
    while (spares->length > MOST_SPARES || bytes > MOST_SPARE_BYTES) {
        space = g_queue_pop_tail(spares);
        bytes -= space->assembler.at;
        ts_space_destroy(space);
    }
}

static struct ts_x86_space *take(GQueue *spares, const struct ts_space_origin *origin)
{
    for (GList *item = spares ? spares->head : NULL; item; item = item->next) {
        struct ts_x86_space *space = item->data;
        if (!memcmp(&space->origin, origin, sizeof *origin)) {
            g_queue_delete_link(spares, item);
            return space;
        }
    }
    return NULL;
}

/* One process could leave code for the next, so only those with our own privilege take part. */
bool ts_may_share_translations(pid_t tid)
{
    struct ts_task_status status;
    return ts_task_status(tid, &status) && status.user == geteuid() && ts_shares_our_segments(tid);
}

struct ts_x86_space *ts_spares_take(GQueue *spares, const struct ts_trace_request *request,
                                    pid_t pid, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/exe", pid);
    g_autofree char *persona = ts_task_file(pid, "personality");
    struct stat file = {0};
    bool reusable = !stat(path, &file) && !(file.st_mode & (S_ISUID | S_ISGID)) && persona &&
                    g_ascii_strtoull(persona, NULL, 16) & ADDR_NO_RANDOMIZE &&
                    ts_may_share_translations(pid);
    struct ts_space_origin origin = {.device = file.st_dev, .inode = file.st_ino};
    struct ts_x86_space *space = reusable ? take(spares, &origin) : NULL;
    if (space) {
        ts_space_begin_run(space, pid);
    } else if ((space = ts_space_create(request, pid, error))) {
        space->origin = origin;
        space->reusable = reusable;
    }
    return space;
}

/* A child's frames and open arcs are its parent's, so it needs all that the parent has. */
struct ts_x86_space *ts_spares_take_child(GQueue *spares, const struct ts_x86_space *parent,
                                          pid_t pid, GError **error)
{
    /* Each of these only grows. */
    uint64_t changes = (uint64_t)parent->assembler.at + parent->code.cells_used +
                       parent->links->len + parent->mapping_changes +
                       ts_arc_table_count(parent->table, &parent->request->layout);
    struct ts_space_origin origin = {.parent = parent->serial, .parent_changes = changes};
    bool reusable = ts_may_share_translations(pid);
    struct ts_x86_space *space = reusable ? take(spares, &origin) : NULL;
    if (space) {
        ts_space_begin_child(space, parent, pid);
    } else if ((space = ts_space_copy(parent, pid, error))) {
        space->origin = origin;
        space->reusable = reusable;
    }
    return space;
}
