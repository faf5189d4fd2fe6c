/* The files that a live process sees, which in a container are not ours. */
#pragma once

/* The path by which we see its root. NULL if it sees the files that we do. */
char *ts_root_if_other(int pid);
