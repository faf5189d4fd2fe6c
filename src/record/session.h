/* Runs a recording whose sources have been made: its loop, and its end. */
#pragma once

#include "process/launch.h"
#include "record/profiles.h"

/* What a shielded recorder gets when the process that stands in for it is killed. */
enum { TS_FAREWELL = SIGPWR };

/* Blocks the signals that end a recording. Call it before starting any thread. -1 on failure. */
int ts_session_watch_signals(bool has_command, GError **error);

/* `signals` is from ts_session_watch_signals. */
bool ts_session_run(struct ts_profiles *profiles, int signals, GError **error);
