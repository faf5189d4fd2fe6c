/* Each return address is found from the one before, and a lookup in the table would make that chain
 * long. So the walk runs ahead on guesses of each frame's size, and the processor checks them
 * against the table meanwhile. A wrong guess costs only time. */
#include "lib/warm.h"

#include "lib/modules.h"
#include "lib/readable.h"
#include "lib/steps.h"

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Keeps the compiler from putting what it knows to be equal in a value's place, which would bring
 * the table or an addition back into the chain. */
#define CONCEALED(value)                                                                           \
    ({                                                                                             \
        __auto_type concealed = (value);                                                           \
        __asm__("" : "+r"(concealed));                                                             \
        concealed;                                                                                 \
    })

/* The sizes in the thread's last walk, by depth. While those are right, there is no chain at all.
 */
enum { REMEMBERED = 64 };
static _Thread_local _Atomic uint16_t last_sizes[REMEMBERED]
    __attribute__((tls_model("initial-exec")));

struct walk {
    struct ts_frame_list *list;
    uintptr_t pc, sp;
    const struct ts_compact_step *step; /* Of the pc. */
    uintptr_t readable;                 /* The stack can be read up to here. */

    /* Usual frames do not follow the frame register. This is where it was at an earlier frame. */
    const uintptr_t *frame_register;
    uintptr_t earlier_pc;
    unsigned earlier_count;

    /* The latest module that was looked up. */
    uintptr_t start, end, fingerprint;
};

__attribute__((noinline)) static const struct ts_compact_step *find(struct walk *walk, uintptr_t pc)
{
    static const struct ts_compact_step none = {.usual_size = TS_UNUSUAL};
    const struct ts_compact_step *step = NULL;
    if (pc - walk->start >= walk->end - walk->start) {
        struct ts_loaded loaded;
        if ((step = ts_step_find(pc, pc)) || !ts_loaded_at(pc - 1, &loaded))
            return step ?: &none;
        walk->start = loaded.start;
        walk->end = loaded.end;
        walk->fingerprint = loaded.fingerprint;
    }
    return ts_step_find(pc, pc ^ walk->fingerprint) ?: &none;
}

static inline bool calls(const struct ts_compact_step *caller, uint8_t function)
{
    return (uint8_t)(function | TS_LOAD(caller->any)) == TS_LOAD(caller->callee);
}

/* From sp to the return address of a usual frame, less what is the same for all of them. */
static inline uintptr_t usual_distance(const struct ts_compact_step *step, uintptr_t size)
{
    return TS_NATIVE_RETURN_SLOT ? size : (uintptr_t)TS_LOAD(step->usual_return) * TS_WORD;
}

/* Goes on until the list is full or the remembered sizes wrap round, and stops before any frame
 * that is not quite as guessed. */
__attribute__((always_inline)) static inline void run_ahead(struct walk *walk, bool by_depth)
{
    enum { BIAS = TS_NATIVE_RETURN_SLOT * TS_WORD };
    struct ts_frame_list *list = walk->list;
    size_t wrap = (list->count | (REMEMBERED - 1)) + 1;
    size_t limit = wrap < list->capacity ? wrap : list->capacity;
    /* Counting up to 0 saves a register and a comparison. */
    ptrdiff_t index = (ptrdiff_t)(list->count - limit);
    void **frames = CONCEALED(list->frames + limit);
    _Atomic uint16_t *remembered = CONCEALED(last_sizes + list->count % REMEMBERED - index);
    const char *sizes = CONCEALED((const char *)ts_steps.sizes);
    const struct ts_compact_step *table = CONCEALED(&ts_steps.table[0]), *step = walk->step;
    uintptr_t pc = walk->pc, base = CONCEALED(walk->sp + BIAS), readable = walk->readable;
    for (; index != 0; index++) {
        uintptr_t size =
            by_depth ? TS_LOAD(remembered[index])
                     : TS_LOAD(*(const _Atomic uint16_t *)(sizes + ts_size_guess_offset(pc)));
        uintptr_t distance = usual_distance(step, size);
        if (UNLIKELY(TS_LOAD(step->usual_size) != CONCEALED(size) || base + distance >= readable))
            break;
        uintptr_t next = *(const uintptr_t *)(CONCEALED(base) + distance) & TS_NATIVE_ADDRESS_MASK;
        const struct ts_compact_step *caller =
            CONCEALED(table + (ts_step_way(next, 0) - ts_steps.table));
        if (UNLIKELY(!ts_step_has_key(caller, next) || !calls(caller, TS_LOAD(step->function))))
            break;
        if (!by_depth)
            TS_STORE(remembered[index], (uint16_t)size);
        frames[index] = (void *)next;
        base += size;
        step = caller;
        pc = next;
    }
    list->count = (unsigned)(limit + (size_t)index);
    walk->step = step;
    walk->pc = pc;
    walk->sp = base - BIAS;
}

/* Kept apart, so that each loop has all the registers. */
__attribute__((noinline)) static void run_by_depth(struct walk *walk)
{
    run_ahead(walk, true);
}

__attribute__((noinline)) static void run_by_address(struct walk *walk)
{
    run_ahead(walk, false);
}

static uintptr_t usual_slot(const struct ts_compact_step *step, uintptr_t sp, uintptr_t size)
{
    return sp + usual_distance(step, size) + (uintptr_t)TS_NATIVE_RETURN_SLOT * TS_WORD;
}

/* Looks back through the usual frames since the earlier one, for the last to have saved it. */
static const uintptr_t *find_frame_register(struct walk *walk)
{
    uintptr_t sp = walk->sp;
    for (unsigned count = walk->list->count; count-- > walk->earlier_count;) {
        const struct ts_compact_step *step =
            find(walk, count == walk->earlier_count ? walk->earlier_pc
                                                    : (uintptr_t)walk->list->frames[count - 1]);
        uintptr_t size = TS_LOAD(step->usual_size);
        int frame_at = TS_LOAD(step->frame_at);
        sp -= size;
        if (frame_at)
            return (const uintptr_t *)usual_slot(step, sp, size) + frame_at;
    }
    return walk->frame_register;
}

static bool read_word(uintptr_t address, uintptr_t *out)
{
    if (address % TS_WORD || !ts_readable_until(address))
        return false;
    *out = *(const uintptr_t *)address;
    return true;
}

/* Moves sp to the caller's, and gives the address of the return address, or 0. */
static uintptr_t leave_unusual(struct walk *walk, unsigned form)
{
    const struct ts_step_detail *detail = &ts_steps.details[walk->step - ts_steps.table];
    uintptr_t cfa = walk->sp, size = (uintptr_t)TS_LOAD(detail->size) * TS_WORD;
    if (form & TS_FORM_FROM_FRAME && !read_word((uintptr_t)walk->frame_register, &cfa))
        return 0;
    cfa += size;
    if (form & TS_FORM_LOADED && !read_word(cfa, &cfa))
        return 0;
    uintptr_t slot = cfa - size + (uintptr_t)TS_LOAD(detail->return_at) * TS_WORD;
    bool is_above = cfa > walk->sp && slot >= walk->sp && cfa % TS_WORD == 0;
    walk->sp = cfa;
    return is_above ? slot : 0;
}

/* One step of any form. False if the walk is over: it may then have set *end. */
static bool step_once(struct walk *walk, unsigned form, enum ts_stack_end *end)
{
    const struct ts_compact_step *step = walk->step;
    uintptr_t size = TS_LOAD(step->usual_size), slot;
    bool follows_register = size == TS_UNUSUAL || walk->list->last_only;
    if (follows_register)
        walk->frame_register = find_frame_register(walk);
    if (size == TS_UNUSUAL) {
        slot = leave_unusual(walk, form);
    } else {
        slot = usual_slot(step, walk->sp, size);
        walk->sp += size;
        TS_STORE(last_sizes[walk->list->count % REMEMBERED], (uint16_t)size);
    }
    if (!slot || (slot >= walk->readable && !(walk->readable = ts_readable_until(slot))))
        return false;
    walk->pc = *(const uintptr_t *)slot & TS_NATIVE_ADDRESS_MASK;
    if (walk->pc)
        walk->step = find(walk, walk->pc);
    if (!walk->pc || TS_LOAD(walk->step->form) == TS_FORM_PLANTED) {
        *end = form & TS_FORM_SURE ? TS_END_ROOT : TS_END_NOT_YET;
        return false;
    }
    if (walk->list->count == walk->list->capacity)
        *end = TS_CUT_DEPTH;
    if (*end || !calls(walk->step, TS_LOAD(step->function)))
        return false;
    ts_frame_list_add(walk->list, walk->pc);
    if (follows_register) {
        int frame_at = TS_LOAD(step->frame_at);
        if (frame_at || form & TS_FORM_LOSES_FRAME)
            walk->frame_register = frame_at ? (const uintptr_t *)slot + frame_at : NULL;
        walk->earlier_pc = walk->pc;
        walk->earlier_count = walk->list->count;
    }
    return true;
}

static inline enum ts_stack_end follow(struct walk *walk)
{
    walk->step = ts_step_way(walk->pc, 0);
    if (UNLIKELY(!ts_step_has_key(walk->step, walk->pc)))
        walk->step = find(walk, walk->pc);
    bool runs_ahead = !walk->list->last_only;
    if (runs_ahead)
        run_by_depth(walk);
    for (;;) {
        if (runs_ahead)
            run_by_address(walk);
        unsigned form = TS_LOAD(walk->step->form);
        enum ts_stack_end end = form == TS_FORM_ROOT ? TS_END_ROOT : TS_END_NOT_YET;
        if (!(form & TS_FORM_FRAME) || !step_once(walk, form, &end))
            return end;
    }
}

enum ts_stack_end ts_follow_warm(const struct ts_cursor *cursor, struct ts_frame_list *list)
{
    unsigned before = atomic_load_explicit(&ts_steps.replacements, memory_order_acquire);
    struct walk walk = {.list = list,
                        .pc = cursor->pc,
                        .sp = cursor->sp,
                        .readable = ts_readable_until(cursor->sp),
                        .frame_register = cursor->frame_register,
                        .earlier_pc = cursor->pc,
                        .earlier_count = list->count};
    enum ts_stack_end end = cursor->sp % TS_WORD ? TS_END_NOT_YET : follow(&walk);
    atomic_thread_fence(memory_order_acquire);
    return TS_LOAD(ts_steps.replacements) == before ? end : TS_END_NOT_YET;
}
