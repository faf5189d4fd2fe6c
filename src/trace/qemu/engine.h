/* The engine for other machines' programs. */
#pragma once

#include "trace/engine.h"

ts_trace_engine ts_trace_qemu;
