#include "base/progress.h"

#include "base/error.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { QUIET_MS = 1000, REDRAW_MS = 100, MAX_TASK_CHARACTERS = 60 };

static struct {
    bool started, on_terminal, shown, forbidden;
    int64_t due_ms;
} line;

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void ts_progress(const char *task, uint64_t done, uint64_t total)
{
    if (line.forbidden)
        return;
    if (!line.started) {
        line.started = true;
        line.on_terminal = isatty(STDERR_FILENO) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
        line.due_ms = now_ms() + QUIET_MS;
    }
    if (!line.on_terminal || now_ms() < line.due_ms)
        return;
    line.due_ms = now_ms() + REDRAW_MS;
    line.shown = true;
    g_autofree char *printable = ts_printable(task);
    g_autofree char *cut =
        g_utf8_substring(printable, 0, MIN(g_utf8_strlen(printable, -1), MAX_TASK_CHARACTERS));
    if (total)
        fprintf(stderr, "\r%s: %.0f%%\033[K", cut, 100.0 * (double)done / (double)total);
    else
        fprintf(stderr, "\r%s...\033[K", cut);
}

void ts_progress_forbid(bool forbidden)
{
    line.forbidden = forbidden;
}

void ts_progress_clear(void)
{
    if (line.shown)
        fputs("\r\033[K", stderr);
    line.shown = false;
}
