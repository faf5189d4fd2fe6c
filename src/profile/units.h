/* Choosing among a profile's metrics, deriving one, and bringing amounts to one unit. */
#pragma once

#include "profile/profile.h"

/* The units of weights that a file gave with fractions: each is a thousandth of the one before, and
 * the first is TS_SAMPLES. */
enum { TS_FRACTION_UNITS = 4 };
extern const char *const ts_fraction_units[TS_FRACTION_UNITS];

/* How many of the metric's units make one of the file's: 1 unless it has such a unit. */
uint64_t ts_fraction_scale(const struct ts_metric *metric);

/* A metric's name without perf's modifiers, and "cpu" for any clock of CPU time. The caller frees
 * it. */
char *ts_plain_event(const char *name);

/* The metric of this name, or else one of the same plain event, or TS_NONE. */
uint32_t ts_find_metric(const struct ts_profile *profile, const char *name);

/* Makes the metric that `name` stands for the shown one. NULL changes nothing. */
bool ts_profile_show(struct ts_profile *profile, const char *name, GError **error);

/* Adds CEst, the estimate of cycles that KCachegrind derives, if there are simulated events. */
void ts_profile_derive_metrics(struct ts_profile *profile);

/* Turns times that have a period into whole samples. The rounding is carried from stack to stack,
 * so that the total, and all that is under any one frame, are right to within a sample. */
void ts_profile_count_in_samples(struct ts_profile *profile);

/* Fails, with nothing changed, if an amount would pass TS_MAX_TOTAL. */
bool ts_metric_multiply(struct ts_metric *metric, uint64_t factor);

/* The metric of `profile` that counts the same event as `metric` of another, or TS_NONE. */
uint32_t ts_counterpart(const struct ts_profile *profile, const struct ts_metric *metric);

/* Gives two metrics of one event the same unit and period, or fails. A note in `noted` says if
 * their rates differed. */
bool ts_unify_metrics(struct ts_metric *a, struct ts_metric *b, struct ts_profile *noted,
                      GError **error);

/* Sets an error that says what each of the two shows. */
bool ts_fail_unlike(const struct ts_metric *a, const struct ts_metric *b, GError **error);
