/* Samples that a BPF program copies. Its events are on CPUs rather than on threads, and it keeps
 * those that hit a thread of ours. So a short thread is sampled as fairly as a long one. */
#pragma once

#include "record/recorder.h"
#include "record/sources/bpf_program.h"

/* Takes over `program`. */
struct ts_sampler *ts_bpf_create(struct ts_recorder *recorder, struct ts_bpf_program *program);
