/* Names and writes profiles on a thread of its own, since traced threads cannot wait for that.
 * Saving now and then during a run means that a kill loses little. */
#pragma once

#include "formats/results.h"

enum ts_saving {
    TS_SAVE_UPDATE, /* The files so far. If that fails, the next one may not. */
    TS_SAVE_PART,   /* A finished file, with no summary. */
    TS_SAVE_FINAL,  /* With the summary. */
};

struct ts_saver {
    int done; /* An eventfd, readable when a save has ended. */

    /* Private. */
    GThread *thread;
    enum ts_saving saving;
    struct ts_results *results;
    struct ts_profile *profile;
    uint64_t due, took;
    GError *error;
};

void ts_saver_init(struct ts_saver *saver);
void ts_saver_deinit(struct ts_saver *saver);

static inline bool ts_saver_busy(const struct ts_saver *saver)
{
    return saver->thread;
}

/* Whether it is time for an update: every 4 s, or less often if saving is slow. */
bool ts_saver_due(const struct ts_saver *saver);

/* Unless it is the final one, this takes over `profile`. That must not change meanwhile, so an
 * update is given a copy. `results` must last until the save has ended. */
void ts_saver_start(struct ts_saver *saver, enum ts_saving saving, struct ts_results *results,
                    struct ts_profile *profile);

/* Waits for the save, if there is one. */
bool ts_saver_join(struct ts_saver *saver, GError **error);
