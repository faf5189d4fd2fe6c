/* Chooses the memory that a sample takes with it: the live part of the thread's stack, and whatever
 * else the frame rules will read. Guessing is safe here. A wrong guess copies too much, or leaves
 * the stack cut; it cannot give a false frame.
 *
 * Functions that are not static are verified once, whoever calls them, which keeps loading quick.
 * The verifier has them check their pointers. */
#pragma once

#include "record/bpf/kernel.bpf.h"

struct ts_bpf_shared shared;

struct range {
    __u64 start, end;
};

struct plan {
    struct range ranges[TS_BPF_RANGES];
    __u64 size;
    __u32 count, flags;
};

/* What is remembered of a thread, in a table by its id. Threads that share a place take turns. */
enum { THREAD_PLACES = 4096, DEPTH_CLASSES = 16 };
struct thread_memory {
    __u64 owner;
    struct range mapping;        /* The one that held its sp when we last had to ask. */
    __u64 lua_dispatch;          /* Where LuaJIT's dispatch table is, once it has been seen. */
    __u64 budget_spent_until;    /* See affords_copy. */
    __u8 seen[DEPTH_CLASSES];    /* Samples of a deep stack, up to 255. */
    __u8 thinned[DEPTH_CLASSES]; /* Those since the last copy. */
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, THREAD_PLACES);
    __type(key, __u32);
    __type(value, struct thread_memory);
} threads SEC(".maps");

static __always_inline __u64 own_first_sp(void)
{
    return long_field(own_field(TS_TASK_MEMORY), TS_MEMORY_FIRST_SP);
}

static __always_inline struct thread_memory *own_memory(void)
{
    __u32 tid = (__u32)bpf_get_current_pid_tgid(), place = tid % THREAD_PLACES;
    __u64 owner = own_first_sp() ^ (__u64)tid << 32;
    struct thread_memory *memory = bpf_map_lookup_elem(&threads, &place);
    if (memory && memory->owner != owner)
        *memory = (struct thread_memory){.owner = owner};
    return memory;
}

static __always_inline bool holds(struct range range, __u64 address)
{
    return address >= range.start && address < range.end;
}

__noinline int add_range(struct plan *plan, __u64 start, __u64 end)
{
    if (!plan || plan->count >= TS_BPF_RANGES || start >= end)
        return 0;
    plan->ranges[plan->count++ % TS_BPF_RANGES] = (struct range){start, end};
    plan->size += end - start;
    return 0;
}

static long note_mapping(void *task, void *area, struct range *out)
{
    (void)task;
    *out = (struct range){long_field((__u64)area, TS_AREA_START),
                          long_field((__u64)area, TS_AREA_END)};
    return 0;
}

/* The main thread's frames end at argc, and those of the C library's threads below their thread
 * pointer. Linux keeps 128 MB free below the first. 0 unless sp is plainly on one of the two. */
__noinline long evident_stack_end(__u64 sp)
{
    enum { MAIN_STACK_ROOM = 128 << 20, SURELY_OWN_STACK = 64 << 10 };
    __u64 first_sp = own_first_sp(), tls = own_field(TS_TASK_THREAD_POINTER);
    __u64 ids = bpf_get_current_pid_tgid();
    if (first_sp - sp < MAIN_STACK_ROOM)
        return first_sp + sizeof(__u64);
    return (__u32)ids != ids >> 32 && tls - sp < SURELY_OWN_STACK ? tls : 0;
}

/* Adds the stack from `sp` to its end, which is at `known_end` unless that is 0. */
__noinline int add_stack(struct plan *plan, __u64 sp, __u64 known_end)
{
    __u64 end = known_end ?: (__u64)evident_stack_end(sp);
    if (end)
        return add_range(plan, sp - RED_ZONE, end);
    struct thread_memory *memory = own_memory();
    if (!plan || !memory)
        return 0;
    struct range mapping = memory->mapping;
    if (!holds(mapping, sp)) {
        mapping = (struct range){0, ~0ULL}; /* The kernel does not tell while mappings change. */
        if (bpf_find_vma(bpf_get_current_task_btf(), sp, note_mapping, &mapping, 0) == 0)
            memory->mapping = mapping;
    }
    __u64 first_sp = own_first_sp(), tls = own_field(TS_TASK_THREAD_POINTER);
    if (mapping.start && holds((struct range){sp, mapping.end}, first_sp)) {
        end = first_sp + sizeof(__u64);
    } else if (mapping.start && holds((struct range){sp, mapping.end}, tls)) {
        end = tls;
    } else if (mapping.end - sp <= shared.guess) {
        end = mapping.end;
    } else {
        end = sp + shared.guess;
        plan->flags |= TS_BPF_END_UNKNOWN;
    }
    return add_range(plan, sp - RED_ZONE, end);
}

/* Signal stacks. The kernel put the interrupted registers near the top, in a ucontext_t that also
 * says where the signal stack is. How near depends on the CPU's vector registers. */

struct context_search {
    __u64 stack, top, sp;
};

static long look_for_context(__u32 step, struct context_search *search)
{
    enum { ALIGNMENT = 16, CONTEXT_STACK = 16, SMALLEST_FRAME = 512 };
    __u64 context = (search->top & -ALIGNMENT) - SMALLEST_FRAME - (__u64)step * ALIGNMENT;
    if (user_word(context + CONTEXT_STACK) != search->stack)
        return context <= search->stack;
    search->sp = user_word(context + CONTEXT_SP);
    return true;
}

__noinline long interrupted_sp(__u64 stack, __u64 top)
{
    enum { MOST_STEPS = 1024 };
    struct context_search search = {stack, top, 0};
    bpf_loop(MOST_STEPS, look_for_context, &search, 0);
    return (long)search.sp;
}

/* Go. These words of runtime.g are the same in every version, and runtime.m starts with its g0. */

struct goroutine {
    struct range stack;
    __u64 guards[2], panics, defers, m, saved_sp, saved_pc;
};

enum { M_WORDS = 32 }; /* They hold g0, gsignal and curg, wherever this version has them. */

static __always_inline bool read_goroutine(__u64 address, struct goroutine *out)
{
    enum { LARGEST_STACK = 1 << 30 };
    return may_be_pointer(address) && !bpf_probe_read_user(out, sizeof *out, (void *)address) &&
           out->stack.end - out->stack.start - 1 < LARGEST_STACK && may_be_pointer(out->m);
}

/* The m of `g`, if `g` is a goroutine. */
__noinline long go_thread_of(__u64 g)
{
    struct goroutine goroutine, g0;
    if (!read_goroutine(g, &goroutine) || !read_goroutine(user_word(goroutine.m), &g0))
        return 0;
    return g0.m == goroutine.m ? (long)goroutine.m : 0;
}

/* Adds what the rules may read of the goroutine that word `index` of `m` points to, if any. Returns
 * whether that took in the stack at `sp`. */
__noinline int add_goroutine(struct plan *plan, __u64 m, __u32 index, __u64 sp)
{
    enum { SMALL_STACK = 32 << 10 };
    struct goroutine goroutine;
    __u64 g = user_word(m + index * sizeof g);
    if (!plan || !read_goroutine(g, &goroutine) || goroutine.m != m)
        return false;
    for (unsigned i = 0; i < TS_BPF_RANGES; i++)
        if (plan->ranges[i].start == g)
            return false;
    add_range(plan, g, g + sizeof goroutine);
    bool is_current = holds(goroutine.stack, sp);
    bool is_system = goroutine.guards[1] != ~0ULL;
    if (is_current && !is_system)
        add_stack(plan, sp, goroutine.stack.end);
    else if (is_current)
        add_stack(plan, sp, (__u64)evident_stack_end(sp) ?: goroutine.stack.end);
    else if (!is_system) /* A call into the vDSO leaves its stack without saving sp. */
        add_range(plan,
                  goroutine.stack.end - goroutine.stack.start > SMALL_STACK &&
                          holds(goroutine.stack, goroutine.saved_sp)
                      ? goroutine.saved_sp
                      : goroutine.stack.start,
                  goroutine.stack.end);
    return is_current;
}

struct go_search {
    struct plan *plan;
    __u64 m, sp, has_stack;
};

static long visit_m_word(__u32 index, struct go_search *search)
{
    search->has_stack |= add_goroutine(search->plan, search->m, index, search->sp);
    return 0;
}

/* C code and the vDSO may use the goroutine's register, but it is in thread-local storage too.
 * Returns whether the stack at `sp` has been added. */
__noinline int add_go_stacks(struct plan *plan, __u64 sp, __u64 g)
{
    struct goroutine goroutine;
    struct go_search search = {plan, (__u64)go_thread_of(g), sp, false};
    if (search.m && read_goroutine(g, &goroutine) && holds(goroutine.stack, sp) &&
        goroutine.guards[1] == ~0ULL) {
        add_stack(plan, sp, goroutine.stack.end);
        return true;
    }
    __u64 slot = own_field(TS_TASK_THREAD_POINTER) + TLS_GOROUTINE;
    if (!search.m && may_be_pointer(slot))
        search.m = (__u64)go_thread_of(user_word(slot));
    if (!search.m)
        return false;
    add_range(plan, search.m, search.m + M_WORDS * sizeof g);
    bpf_loop(M_WORDS, visit_m_word, &search, 0);
    return search.has_stack != 0;
}

#ifdef __TARGET_ARCH_x86
/* LuaJIT. Its traces keep the address of the dispatch table in a register. The global state, which
 * points to the running lua_State, lies just below that table. The lua_State points to the
 * interpreter's C frame, which points back to it. */

enum { LUA_GLOBALS_SIZE = 4096, LUA_STATE_SIZE = 96, LUA_STATE_FRAME = 80, LUA_FRAME_STATE = 16 };

static __always_inline bool is_dispatch_table(__u64 address)
{
    enum { LONGEST_HANDLER = 512 };
    __u64 handlers[4];
    if (!may_be_pointer(address) || bpf_probe_read_user(handlers, sizeof handlers, (void *)address))
        return false;
    for (unsigned i = 1; i < 4; i++)
        if (handlers[i] - handlers[i - 1] - 1 >= LONGEST_HANDLER)
            return false;
    return true;
}

struct lua_search {
    __u64 sp, state;
};

static long look_for_lua_frame(__u32 step, struct lua_search *search)
{
    enum { FRAME_FLAGS = 3, ALIGNMENT = 16 };
    __u64 frame = (search->sp & -ALIGNMENT) + (__u64)step * ALIGNMENT;
    __u64 state = user_word(frame + LUA_FRAME_STATE);
    if (!may_be_pointer(state) || (user_word(state + LUA_STATE_FRAME) & ~FRAME_FLAGS) != frame)
        return false;
    search->state = state;
    return true;
}

__noinline int add_lua_state(struct plan *plan, __u64 sp, __u64 dispatch)
{
    enum { FIRST_STEPS = 64, MOST_STEPS = 1024 };
    struct lua_search search = {sp, 0};
    struct thread_memory *memory = own_memory();
    if (!memory)
        return 0;
    if (!is_dispatch_table(dispatch)) /* C code that a trace has called may use the register. */
        dispatch = memory->lua_dispatch;
    if (dispatch)
        bpf_loop(memory->lua_dispatch ? MOST_STEPS : FIRST_STEPS, look_for_lua_frame, &search, 0);
    if (!search.state)
        return 0;
    memory->lua_dispatch = dispatch;
    add_range(plan, dispatch - LUA_GLOBALS_SIZE, dispatch);
    if (!holds((struct range){dispatch - LUA_GLOBALS_SIZE, dispatch}, search.state))
        add_range(plan, search.state, search.state + LUA_STATE_SIZE);
    return 0;
}
#endif

struct registers {
    __u64 words[TS_BPF_REGISTERS];
};

__noinline int choose_ranges(struct plan *plan, const struct registers *registers)
{
    if (!plan || !registers)
        return 0;
    __u64 sp = stack_pointer(registers->words);
    struct range signal_stack = {own_field(TS_TASK_SIGNAL_STACK),
                                 own_field(TS_TASK_SIGNAL_STACK_SIZE)};
    signal_stack.end += signal_stack.start;
    if (holds(signal_stack, sp)) {
        add_stack(plan, sp, signal_stack.end);
        sp = (__u64)interrupted_sp(signal_stack.start, signal_stack.end);
    }
    if (sp && !add_go_stacks(plan, sp, registers->words[REGISTER_GOROUTINE]))
        add_stack(plan, sp, 0);
#ifdef __TARGET_ARCH_x86
    add_lua_state(plan, sp, registers->words[REGISTER_LUA_DISPATCH]);
#endif
    return 0;
}
