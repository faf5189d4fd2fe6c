#include "trace/x86/spares.h"

#include "process/tasks.h"

#include <sys/personality.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_SPARES = 24, MOST_SPARE_BYTES = 128 << 20 };

void ts_spares_add(GQueue *spares, struct ts_x86_space *space)
{
    /* A budget of contexts is for one process. */
    if (!space->program.inode || !space->region.remote || space->region.id < 0 ||
        space->all_changeable || space->nowhere.blocks->len ||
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

/* One process could leave code for the next, so only those with our own privilege take part. */
static struct ts_program_file program_of(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/exe", pid);
    g_autofree char *persona = ts_task_file(pid, "personality");
    struct ts_task_status status;
    struct stat file;
    if (stat(path, &file) || file.st_mode & (S_ISUID | S_ISGID) || !ts_task_status(pid, &status) ||
        status.user != geteuid() || !persona ||
        !(g_ascii_strtoull(persona, NULL, 16) & ADDR_NO_RANDOMIZE))
        return (struct ts_program_file){0};
    return (struct ts_program_file){file.st_dev, file.st_ino};
}

struct ts_x86_space *ts_spares_take(GQueue *spares, const struct ts_trace_request *request,
                                    pid_t pid, GError **error)
{
    struct ts_program_file program = program_of(pid);
    for (GList *item = spares ? spares->head : NULL; item; item = item->next) {
        struct ts_x86_space *space = item->data;
        if (space->program.device == program.device && space->program.inode == program.inode) {
            g_queue_delete_link(spares, item);
            ts_space_begin_run(space, pid);
            return space;
        }
    }
    struct ts_x86_space *space = ts_space_create(request, pid, error);
    if (space)
        space->program = program;
    return space;
}
