#include "record/saver.h"

#include "base/progress.h"
#include "profile/naming.h"
#include "record/clocks.h"

#include <sys/eventfd.h>
#include <unistd.h>

/* A large profile is saved less often, so that saving takes at most this part of one CPU. */
enum { INTERVAL_SECONDS = 4, TIME_SHARE = 100 };

void ts_saver_init(struct ts_saver *saver)
{
    *saver = (struct ts_saver){.done = eventfd(0, EFD_CLOEXEC),
                               .due = ts_now() + INTERVAL_SECONDS * TS_NS_PER_SECOND};
}

void ts_saver_deinit(struct ts_saver *saver)
{
    ts_saver_join(saver, NULL);
    close(saver->done);
}

bool ts_saver_due(const struct ts_saver *saver)
{
    return !saver->thread && ts_now() >= saver->due;
}

static void *save(void *argument)
{
    struct ts_saver *saver = argument;
    ts_progress_forbid(saver->saving != TS_SAVE_FINAL); /* The terminal is the program's. */
    if (saver->saving == TS_SAVE_UPDATE) {
        ts_profile_name(saver->profile, NULL);
        ts_results_save(saver->results, saver->profile, NULL);
    } else {
        ts_results_set_log(saver->results, saver->saving == TS_SAVE_FINAL ? stderr : NULL);
        ts_results_write(saver->results, saver->profile, NULL, &saver->error);
    }
    if (saver->saving != TS_SAVE_FINAL)
        ts_profile_destroy(saver->profile);
    saver->took = ts_own_time();
    eventfd_write(saver->done, 1);
    return NULL;
}

void ts_saver_start(struct ts_saver *saver, enum ts_saving saving, struct ts_results *results,
                    struct ts_profile *profile)
{
    saver->saving = saving;
    saver->results = results;
    saver->profile = profile;
    saver->thread = g_thread_new("saver", save, saver);
}

bool ts_saver_join(struct ts_saver *saver, GError **error)
{
    eventfd_t count;
    if (!saver->thread)
        return true;
    g_thread_join(g_steal_pointer(&saver->thread));
    eventfd_read(saver->done, &count);
    saver->due = ts_now() + MAX(INTERVAL_SECONDS * TS_NS_PER_SECOND, TIME_SHARE * saver->took);
    if (!saver->error)
        return true;
    g_propagate_error(error, g_steal_pointer(&saver->error));
    return false;
}
