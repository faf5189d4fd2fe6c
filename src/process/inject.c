#include "process/inject.h"

#include "process/maps.h"
#include "process/memory.h"

#include <elf.h>
#include <sys/syscall.h>

static bool search_mapping(pid_t tid, const struct ts_process_mapping *mapping,
                           struct ts_call_site *out)
{
    enum { BLOCK = 64 << 10 };
    g_autofree uint8_t *code = g_malloc(BLOCK);
    unsigned step = ts_abi_native()->instruction_alignment;
    for (uint64_t start = mapping->start; start < mapping->end; start += BLOCK) {
        size_t size = ts_remote_read(tid, start, code, MIN(BLOCK, mapping->end - start));
        for (const struct ts_call_instruction *kind = ts_kernel_call.instructions; kind->size;
             kind++) {
            uint8_t wanted[4];
            ts_call_encode(kind, wanted);
            const uint8_t *found = memmem(code, size, wanted, kind->size);
            if (found && (found - code) % (step > 1 ? kind->size : 1) == 0) {
                *out = (struct ts_call_site){start + (uint64_t)(found - code), kind};
                return true;
            }
        }
    }
    return false;
}

/* From the top down, where the vDSO and the loader are. */
static bool find_site(pid_t tid, struct ts_call_site *out)
{
    g_autoptr(GArray) maps = ts_maps_read(tid, NULL);
    for (guint i = maps ? maps->len : 0; i--;) {
        const struct ts_process_mapping *mapping =
            &g_array_index(maps, struct ts_process_mapping, i);
        bool lasting = mapping->inode || g_str_equal(mapping->path, "[vdso]");
        if (mapping->executable && !mapping->writable && lasting &&
            search_mapping(tid, mapping, out))
            return true;
    }
    return false;
}

bool ts_injection_begin(struct ts_injection *injection, struct ts_event *event)
{
    pid_t tid = event->tid;
    *injection = (struct ts_injection){.event = event};
    if (!ts_call_state_read(tid, &injection->saved) ||
        !ts_tracee_signal_mask(tid, &injection->mask))
        return false;
    struct ts_call_site *site = &injection->site;
    site->instruction = ts_call_just_made(tid, &injection->saved);
    if (!site->instruction)
        return find_site(tid, site);
    site->address = injection->saved.words[ts_kernel_call.pc] - site->instruction->size;
    return true;
}

uint64_t ts_injection_put(struct ts_injection *injection, const void *bytes, size_t size)
{
    uint64_t address = ts_call_scratch(&injection->saved, size);
    return ts_remote_poke(injection->event->tid, address, bytes, size) ? address : 0;
}

static bool prepare(const struct ts_injection *injection, long number,
                    const unsigned long arguments[TS_CALL_ARGUMENTS])
{
    struct ts_call_state state = injection->saved;
    state.words[ts_kernel_call.status] &= ~(ts_kernel_call.mode_mask | ts_kernel_call.failure_bit);
    state.words[ts_kernel_call.status] |= injection->site.instruction->mode;
    state.words[ts_kernel_call.pc] = injection->site.address;
    state.words[ts_kernel_call.number] = number;
    for (unsigned i = 0; i < TS_CALL_ARGUMENTS; i++)
        *ts_call_argument(&state, i) = arguments[i];
    return ts_call_state_write(injection->event->tid, &state);
}

/* With every signal blocked, only SIGSTOP can come between. The sampler's own is dropped. Any other
 * is let through, and the thread joins that stop once we are done. */
static bool run_until(struct ts_event *event, enum ts_pace how, bool interrupt)
{
    for (int signal = 0; event->kind != TS_EVENT_ENDED;) {
        if (interrupt)
            ts_tracee_interrupt(event->tid);
        ts_tracee_resume(event->tid, how, signal);
        if (!ts_supervisor_next(event->tid, true, event)) {
            event->kind = TS_EVENT_EXITING;
            return false;
        }
        bool paused = event->kind == TS_EVENT_PAUSED || event->kind == TS_EVENT_REAL_STOP;
        if (interrupt ? paused : event->kind == TS_EVENT_SYSTEM_CALL)
            return true;
        bool has_signal = event->kind == TS_EVENT_SIGNAL;
        if (event->kind == TS_EVENT_EXEC || (has_signal && event->signal != SIGSTOP))
            return false;
        signal = has_signal && !ts_is_descriptor_stop(event) ? SIGSTOP : 0;
    }
    return false;
}

long ts_injection_call(struct ts_injection *injection, long number,
                       const unsigned long arguments[TS_CALL_ARGUMENTS])
{
    struct ts_event *event = injection->event;
    struct ts_call_state after;
    if (event->kind == TS_EVENT_EXEC) /* Another thread's exec has taken its place. */
        return -ESRCH;
    if (!injection->moved)
        injection->moved = ts_tracee_set_signal_mask(event->tid, UINT64_MAX);
    bool made = injection->moved && prepare(injection, number, arguments) &&
                run_until(event, TS_RUN_TO_SYSTEM_CALL, false) /* Its entry. */ &&
                run_until(event, TS_RUN_TO_SYSTEM_CALL, false) /* Its exit. */ &&
                ts_call_state_read(event->tid, &after);
    return made ? ts_call_result(&after) : -ESRCH;
}

/* The registers go back in a stop of the kind that they were taken in. Only on leaving such a stop
 * does the kernel restart a system call that was interrupted. */
void ts_injection_end(struct ts_injection *injection)
{
    struct ts_event *event = injection->event;
    if (!injection->moved || event->kind == TS_EVENT_EXEC || !run_until(event, TS_RUN_FREELY, true))
        return;
    ts_call_state_write(event->tid, &injection->saved);
    ts_tracee_set_signal_mask(event->tid, injection->mask);
}

static unsigned long word_at(pid_t tid, uint64_t address)
{
    unsigned long word = 0;
    ts_remote_read(tid, address, &word, sizeof word);
    return word;
}

/* A new program's stack holds argc, the arguments, 0, the environment, 0 and the auxiliary vector.
 * AT_EXECFN is the path that was given to exec. */
void ts_injection_exec_again(struct ts_injection *injection)
{
    pid_t tid = injection->event->tid;
    unsigned long sp = injection->saved.words[ts_kernel_call.sp];
    unsigned long arguments = sp + sizeof(long);
    unsigned long environment = arguments + (word_at(tid, sp) + 1) * sizeof(long);
    unsigned long at = environment;
    while (word_at(tid, at))
        at += sizeof(long);
    for (at += sizeof(long); word_at(tid, at) != AT_NULL; at += 2 * sizeof(long))
        if (word_at(tid, at) == AT_EXECFN)
            prepare(injection, SYS_execve,
                    (unsigned long[TS_CALL_ARGUMENTS]){word_at(tid, at + sizeof(long)), arguments,
                                                       environment});
    ts_tracee_detach(tid, 0);
}
