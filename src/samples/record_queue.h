/* Puts the records of several rings in time order, so that a sample meets the mappings that its
 * process had when it was taken. Records with equal times keep their order. */
#pragma once

#include "samples/perf_record.h"

struct ts_record_queue;

struct ts_record_queue *ts_record_queue_create(void);
void ts_record_queue_destroy(struct ts_record_queue *queue);

/* The bytes of the record must stay until it has been popped and used. `owner` comes back with it,
 * to tell the caller what to release. */
void ts_record_queue_push(struct ts_record_queue *queue, const struct ts_perf_record *record,
                          void *owner);

/* Takes the earliest record, if its time is at most `until`. `owner` may be NULL. */
bool ts_record_queue_pop(struct ts_record_queue *queue, uint64_t until, struct ts_perf_record *out,
                         void **owner);

size_t ts_record_queue_length(const struct ts_record_queue *queue);
