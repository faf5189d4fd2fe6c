#include "lib/steps.h"

#include "lib/analyser.h"
#include "lib/readable.h"

#define LOAD(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define STORE(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

enum { WORD = sizeof(uintptr_t), TABLE_BITS = 16, TABLE_SIZE = 1 << TABLE_BITS, WAYS = 4 };
enum { FREE_KEY, BUSY_KEY };
enum { ANY_TAG, NO_TAG, FIRST_TAG };

enum step_kind {
    STEP_NONE = 0,
    STEP_VALID = 1,       /* With no other bit: a frame of constant size. */
    STEP_FROM_FRAME = 2,  /* Offsets count from the frame register, not from sp. */
    STEP_LOADED = 4,      /* The CFA is the word at `size`, not that address. */
    STEP_LOSES_FRAME = 8, /* The caller's frame register is not to be had. */
    STEP_ROOT = 16,
    STEP_NOT_A_FRAME = 32, /* The stack ended before this return address. */
};

/* Offsets are in words. Functions are told apart by a tag, which is a hash. */
struct compact_rule {
    int16_t size, return_at;
    int8_t frame_at; /* From the return address, or 0 if the frame register is unchanged. */
    uint8_t kind;    /* enum step_kind */
    uint8_t function;
    uint8_t callee; /* The only function that the call before this address leads to. */
};

struct step {
    _Atomic uintptr_t key; /* The return address, xor its module's fingerprint. */
    _Atomic int16_t size, return_at;
    _Atomic int8_t frame_at;
    _Atomic uint8_t kind, function, callee;
};

static _Alignas(64) struct step table[TABLE_SIZE];

/* Counts the entries that were replaced. A walk during which it moved may have read a torn one. */
static _Alignas(64) atomic_uint replacements;

/* The first way costs next to nothing to find, and keeps neighbours in the code close together.
 * The others are for when that makes addresses collide. */
static inline struct step *way_of(uintptr_t pc, unsigned way)
{
    if (way == 0)
        return &table[(pc >> 2) % TABLE_SIZE];
    return &table[(ts_hash(0, pc) >> (64 - TABLE_BITS)) ^ way];
}

static inline bool has_key(const struct step *step, uintptr_t key)
{
    return atomic_load_explicit(&step->key, memory_order_acquire) == key;
}

static struct step *find_key(uintptr_t pc, uintptr_t key)
{
    for (unsigned way = 0; way < WAYS; way++)
        if (has_key(way_of(pc, way), key))
            return way_of(pc, way);
    return NULL;
}

/* The state of a walk that its inner loop does not need. */
struct walk {
    uintptr_t start, end, fingerprint; /* The latest module that can be unloaded. */
};

static const struct step *find_elsewhere(struct walk *walk, uintptr_t pc)
{
    static const struct step none;
    const struct step *step = NULL;
    if (pc - walk->start >= walk->end - walk->start) {
        struct ts_loaded loaded;
        if ((step = find_key(pc, pc)) || !ts_loaded_at(pc - 1, &loaded))
            return step ?: &none;
        *walk = (struct walk){loaded.start, loaded.end, loaded.fingerprint};
    }
    return find_key(pc, pc ^ walk->fingerprint) ?: &none;
}

static inline const struct step *find(struct walk *walk, uintptr_t pc)
{
    const struct step *step = way_of(pc, 0);
    return UNLIKELY(!has_key(step, pc)) ? find_elsewhere(walk, pc) : step;
}

static bool read_word(uintptr_t address, uintptr_t *out)
{
    if (address % WORD || !ts_readable_until(address))
        return false;
    *out = *(const uintptr_t *)address;
    return true;
}

/* What the offsets of a frame of varying size count from, or 0. */
__attribute__((noinline)) static uintptr_t find_base(const struct step *step, unsigned kind,
                                                     uintptr_t sp, const uintptr_t *frame_register)
{
    uintptr_t base = sp;
    if (kind & STEP_FROM_FRAME && !read_word((uintptr_t)frame_register, &base))
        return 0;
    uintptr_t size = (uintptr_t)LOAD(step->size) * WORD, cfa = base + size;
    if (kind & STEP_LOADED && !read_word(cfa, &cfa))
        return 0;
    base = cfa - size;
    bool is_above = cfa > sp && base + (uintptr_t)LOAD(step->return_at) * WORD >= sp;
    return is_above && base % WORD == 0 ? base : 0;
}

__attribute__((always_inline)) static inline enum ts_stack_end
follow(const struct ts_cursor *cursor, struct ts_trail *trail)
{
    struct walk walk = {0};
    const uintptr_t *sp = (const uintptr_t *)cursor->sp, *frame_register = cursor->frame_register;
    const struct step *step = find(&walk, cursor->pc);
    uintptr_t readable = ts_readable_until(cursor->sp);
    while (trail->room) {
        unsigned kind = LOAD(step->kind);
        if (UNLIKELY(kind != STEP_VALID)) {
            if (kind == STEP_NONE || kind & STEP_ROOT)
                return kind ? TS_END_ROOT : TS_END_NOT_YET;
            if (!(sp = (const uintptr_t *)find_base(step, kind, (uintptr_t)sp, frame_register)))
                return TS_END_NOT_YET;
            frame_register = kind & STEP_LOSES_FRAME ? NULL : frame_register;
        }
        const uintptr_t *slot = sp + LOAD(step->return_at);
        if (UNLIKELY((uintptr_t)slot >= readable) &&
            !(readable = ts_readable_until((uintptr_t)slot)))
            return TS_END_NOT_YET;
        uintptr_t pc = *slot & TS_NATIVE_ADDRESS_MASK;
        int frame_at = LOAD(step->frame_at);
        frame_register = frame_at ? slot + frame_at : frame_register;
        sp += LOAD(step->size);
        unsigned function = LOAD(step->function);
        step = find(&walk, pc);
        unsigned callee = LOAD(step->callee);
        if (UNLIKELY((callee ^ function) * callee != 0))
            return LOAD(step->kind) & STEP_NOT_A_FRAME ? TS_END_COROUTINE : TS_END_NOT_YET;
        ts_trail_add(trail, pc);
    }
    unsigned kind = LOAD(step->kind);
    return kind == STEP_NONE ? TS_END_NOT_YET : kind & STEP_ROOT ? TS_END_ROOT : TS_CUT_DEPTH;
}

enum ts_stack_end ts_steps_follow(const struct ts_cursor *cursor, struct ts_trail *trail)
{
    unsigned before = atomic_load_explicit(&replacements, memory_order_acquire);
    struct ts_trail local = *trail;
    enum ts_stack_end end = cursor->sp % WORD ? TS_END_NOT_YET : follow(cursor, &local);
    *trail = local;
    atomic_thread_fence(memory_order_acquire);
    return LOAD(replacements) == before ? end : TS_END_NOT_YET;
}

static uint8_t tag_of(uint64_t function)
{
    return (uint8_t)(FIRST_TAG + (uint32_t)(ts_hash(0, function) >> 32) % (256 - FIRST_TAG));
}

/* If the expression is the word at some distance from the CFA, gives that distance. */
static bool is_near_cfa(const struct ts_expression *cfa, const struct ts_expression *expression,
                        int64_t *words)
{
    unsigned loads = expression->base == TS_CFA ? 0 : cfa->loads;
    int64_t distance = expression->offsets[loads];
    if (expression->base != TS_CFA) {
        if (expression->base != cfa->base || (loads && expression->offsets[0] != cfa->offsets[0]))
            return false;
        distance -= cfa->offsets[loads];
    }
    *words = distance / WORD;
    return !expression->scale && expression->loads == loads + 1 &&
           !expression->offsets[loads + 1] && distance % WORD == 0;
}

static void compact_frame_register(const struct ts_rule *rule, int64_t return_from_cfa,
                                   struct compact_rule *out)
{
    int64_t from_cfa;
    for (const struct ts_expression *saved = rule->saved; saved < rule->saved + rule->saved_count;
         saved++)
        if (saved->target == TS_NATIVE_FRAME && is_near_cfa(&rule->cfa, saved, &from_cfa) &&
            from_cfa - return_from_cfa == (int8_t)(from_cfa - return_from_cfa))
            out->frame_at = (int8_t)(from_cfa - return_from_cfa);
    if (!out->frame_at && !(rule->same & TS_BIT(TS_NATIVE_FRAME)))
        out->kind |= STEP_LOSES_FRAME;
}

static bool compact(const struct ts_rule *rule, struct compact_rule *out)
{
    if (rule->kind == TS_RULE_ROOT || rule->kind == TS_RULE_COROUTINE) {
        out->kind = STEP_ROOT;
        return true;
    }
    const struct ts_expression *cfa = &rule->cfa;
    int64_t size = cfa->offsets[0] / WORD, return_from_cfa;
    if (rule->kind != TS_RULE_CALLED ||
        (cfa->base != TS_NATIVE_SP && cfa->base != TS_NATIVE_FRAME) || cfa->scale ||
        cfa->loads > 1 || cfa->offsets[0] % WORD || cfa->offsets[1] ||
        !is_near_cfa(cfa, &rule->return_address, &return_from_cfa))
        return false;
    for (unsigned i = 0; i < rule->saved_count; i++)
        if (rule->saved[i].target == TS_NATIVE_SP)
            return false;
    out->kind = STEP_VALID | (cfa->base == TS_NATIVE_FRAME ? STEP_FROM_FRAME : 0) |
                (cfa->loads ? STEP_LOADED : 0);
    out->size = (int16_t)size;
    out->return_at = (int16_t)(size + return_from_cfa);
    bool moves_up = out->kind != STEP_VALID || (out->size > 0 && out->return_at >= 0);
    compact_frame_register(rule, return_from_cfa, out);
    return moves_up && out->size == size && out->return_at == size + return_from_cfa;
}

/* A free entry, or else one that is taken from its key. NULL if another thread got in the way. */
static struct step *claim_step(uintptr_t pc)
{
    struct step *step = find_key(pc, FREE_KEY);
    uintptr_t old = FREE_KEY;
    if (!step) {
        step = way_of(pc, LOAD(replacements) % WAYS);
        old = LOAD(step->key);
    }
    if (old == BUSY_KEY || !atomic_compare_exchange_strong(&step->key, &old, BUSY_KEY))
        return NULL;
    if (old != FREE_KEY) {
        replacements++;
        atomic_thread_fence(memory_order_release);
    }
    return step;
}

static void publish(const struct ts_unwinder *unwinder, struct compact_rule rule)
{
    const struct ts_known_module *known = unwinder->module->owner;
    uintptr_t pc =
        (uintptr_t)unwinder->pc.address | (unwinder->registers.mode & TS_NATIVE_MODE_BIT);
    uintptr_t key = pc ^ known->loaded.fingerprint;
    struct step *step = find_key(pc, key);
    if (step) {
        /* The call leads to several functions, by tail calls. Should the entry have gone to another
         * key just now, that one's links are only checked less. */
        unsigned callee = LOAD(step->callee);
        if (callee >= FIRST_TAG && callee != rule.callee)
            atomic_compare_exchange_strong(&step->callee, &(uint8_t){(uint8_t)callee}, ANY_TAG);
    } else if ((step = claim_step(pc))) {
        STORE(step->size, rule.size);
        STORE(step->return_at, rule.return_at);
        STORE(step->frame_at, rule.frame_at);
        STORE(step->kind, rule.kind);
        STORE(step->function, rule.function);
        STORE(step->callee, rule.callee);
        atomic_store_explicit(&step->key, key, memory_order_release);
    }
}

void ts_steps_learn(const struct ts_unwinder *unwinder, uint64_t callee)
{
    const struct ts_site *site = unwinder->site;
    if (!site || !site->rule || site->needs_proof)
        return;
    struct compact_rule rule = {.function = tag_of(site->function + unwinder->module->bias),
                                .callee = site->callee ? tag_of(callee) : ANY_TAG};
    if (compact(site->rule, &rule))
        publish(unwinder, rule);
}

void ts_steps_learn_coroutine(const struct ts_unwinder *unwinder)
{
    if (unwinder->site && unwinder->site->starts_coroutine)
        publish(unwinder, (struct compact_rule){.kind = STEP_NOT_A_FRAME, .callee = NO_TAG});
}
