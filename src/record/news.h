/* What perf records say that threads have done: started, ended, mapped code, got or left a CPU. */
#pragma once

#include "record/rings.h"
#include "record/threads.h"

/* Has an event write those records. */
void ts_news_request(struct perf_event_attr *attr, bool switches);

/* What each record must carry. */
static const uint64_t TS_NEWS_FIELDS =
    PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU;

/* Zero it to start. */
struct ts_news {
    bool lost;
    uint64_t next_recovery;
    GHashTable *throttled; /* By event: since when, and whose. */
};

void ts_news_deinit(struct ts_news *news);

/* Starts to follow a process that is there already, or brings it up to date after lost records.
 * False if it is ending or gone. */
bool ts_news_adopt(struct ts_recorder *recorder, pid_t pid);

/* Takes in a record other than a sample, of a process that we follow. */
void ts_news_take(struct ts_recorder *recorder, const struct ts_perf_record *record);

/* For a clock that is on a CPU rather than a thread: the time in which the kernel has throttled it
 * is [not sampled] in the thread that was running then, if that is `followed`. */
void ts_news_throttle(struct ts_news *news, struct ts_recorder *recorder,
                      const struct ts_perf_record *record, bool followed);

/* If `lost` has been set, reads from /proc what the lost records would have told. */
void ts_news_recover(struct ts_news *news, struct ts_recorder *recorder);
