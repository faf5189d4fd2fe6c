/* The readers of all formats but perf.data. */
#pragma once

#include "formats/building.h"

extern const struct ts_reader_format ts_pprof_reader, ts_callgrind_reader, ts_perf_script_reader,
    ts_folded_reader;
