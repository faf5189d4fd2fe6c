/* Names and writes the profile on a thread of its own, since traced threads cannot wait for that.
 */
#pragma once

#include "formats/results.h"
#include "samples/samples.h"

struct ts_saver {
    struct ts_results *results;
    struct ts_samples *samples;
    struct ts_profile *profile;
    int done; /* An eventfd, readable when a save has ended. */

    /* Private. */
    GThread *thread;
    bool final;
    int64_t due, took;
    GError *error;
};

void ts_saver_init(struct ts_saver *saver, struct ts_results *results, struct ts_samples *samples,
                   struct ts_profile *profile);
void ts_saver_deinit(struct ts_saver *saver);

/* Whether it is time to bring the files up to date. */
static inline bool ts_saver_due(const struct ts_saver *saver, int64_t now)
{
    return !saver->thread && now >= saver->due;
}

static inline bool ts_saver_busy(const struct ts_saver *saver)
{
    return saver->thread;
}

/* The final save prints the summary, and nothing may be added to the profile from then on. */
void ts_saver_start(struct ts_saver *saver, bool final);

/* Call it when `done` is readable. */
void ts_saver_join(struct ts_saver *saver);

/* After the final save. An earlier one that failed is simply tried again later. */
bool ts_saver_check(struct ts_saver *saver, GError **error);
