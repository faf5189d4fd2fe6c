/* For a lock that busy threads take often and hold for a microsecond or two. */
#pragma once

#include <glib.h>

/* Going to sleep for it would cost many times the wait. */
static inline void ts_lock_briefly(GMutex *lock)
{
    enum { TRIES = 2000 };
    for (unsigned i = 0; i < TRIES; i++)
        if (g_mutex_trylock(lock))
            return;
    g_mutex_lock(lock);
}
