/* The engine for x86-64 programs, which is built only on x86-64. */
#pragma once

#include "trace/engine.h"

ts_trace_engine ts_trace_x86;
