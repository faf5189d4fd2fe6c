#include "record/saver.h"

#include "base/progress.h"
#include "profile/merge.h"
#include "profile/naming.h"
#include "record/event.h"

#include <sys/eventfd.h>
#include <unistd.h>

/* A large profile is saved less often, so that saving takes at most this part of one CPU. */
enum { INTERVAL_US = 4 * G_USEC_PER_SEC, TIME_SHARE = 25 };

void ts_saver_init(struct ts_saver *saver, struct ts_results *results, struct ts_samples *samples,
                   struct ts_profile *profile)
{
    *saver = (struct ts_saver){.results = results,
                               .samples = samples,
                               .profile = profile,
                               .done = eventfd(0, EFD_CLOEXEC),
                               .due = g_get_monotonic_time() + INTERVAL_US};
}

void ts_saver_deinit(struct ts_saver *saver)
{
    close(saver->done);
    g_clear_error(&saver->error);
}

static void *save(void *argument)
{
    struct ts_saver *saver = argument;
    ts_samples_lock_profile(saver->samples);
    g_autoptr(ts_profile) copy = saver->final ? NULL : ts_profile_copy(saver->profile);
    ts_samples_unlock_profile(saver->samples);
    ts_progress_forbid(!saver->final); /* The terminal is the program's. */
    if (saver->final) {
        ts_results_write(saver->results, saver->profile, NULL, &saver->error);
    } else {
        ts_profile_name(copy, NULL);
        ts_results_save(saver->results, copy, NULL);
    }
    saver->took = ts_own_time_us();
    eventfd_write(saver->done, 1);
    return NULL;
}

void ts_saver_start(struct ts_saver *saver, bool final)
{
    saver->final = final;
    saver->thread = g_thread_new("saver", save, saver);
}

void ts_saver_join(struct ts_saver *saver)
{
    eventfd_t count;
    eventfd_read(saver->done, &count);
    g_thread_join(g_steal_pointer(&saver->thread));
    saver->due = g_get_monotonic_time() + MAX(INTERVAL_US, TIME_SHARE * saver->took);
}

bool ts_saver_check(struct ts_saver *saver, GError **error)
{
    if (!saver->error)
        return true;
    g_propagate_error(error, g_steal_pointer(&saver->error));
    return false;
}
