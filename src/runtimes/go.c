/* Frame rules for Go programs. The table gives each frame's size. What is left is the few functions
 * of the runtime that change stacks, and those are read from their code, since the runtime's
 * structures change from one version to the next. */
#include "runtimes/go_table.h"
#include "runtimes/runtime.h"

#include <string.h>

enum go_role {
    ROLE_ROOT,
    ROLE_INJECTED,   /* A signal handler has made it look as if it had been called. */
    ROLE_FOREIGN,    /* It keeps C's conventions, so the analysis knows better. */
    ROLE_LEAVES,     /* It leaves its stack for good. */
    ROLE_BORROWS,    /* It runs something on the system stack, and comes back. */
    ROLE_GROWS,      /* Likewise, but the goroutine's stack may move meanwhile. */
    ROLE_CALLS_BACK, /* It goes from C to a goroutine's stack. */
};

static const struct special {
    const char *name;
    enum go_role role;
} specials[] = {
    {"runtime.goexit", ROLE_ROOT},
    {"runtime.mstart", ROLE_ROOT},
    {"runtime.rt0_go", ROLE_ROOT},
    {"runtime.asyncPreempt", ROLE_INJECTED},
    {"runtime.sigpanic", ROLE_INJECTED},
    {"runtime.sigpanic0", ROLE_INJECTED},
    {"crosscall2", ROLE_FOREIGN},
    {"runtime.sigreturn", ROLE_FOREIGN},
    {"runtime.sigreturn__sigaction", ROLE_FOREIGN},
    {"runtime.nanotime1", ROLE_FOREIGN},
    {"runtime.walltime1", ROLE_FOREIGN},
    {"runtime.mcall", ROLE_LEAVES},
    {"gogo", ROLE_LEAVES},
    {"runtime.gogo", ROLE_LEAVES},
    {"runtime.systemstack", ROLE_BORROWS},
    {"runtime.asmcgocall", ROLE_BORROWS},
    {"runtime.morestack", ROLE_GROWS},
    {"runtime.cgocallback", ROLE_CALLS_BACK},
};

/* newstack calls these to give up the thread. From then on it may belong to another goroutine. */
static const char *const yielders[] = {"runtime.gopreempt_m", "runtime.goschedImpl",
                                       "runtime.preemptPark"};

/* Words of runtime.g, the same in every version. */
enum { G_STACK_GUARD = 2, G_THREAD = 6, G_SAVED_SP = 7, G_SAVED_PC = 8 };

struct go {
    struct ts_go_table table;
    uint8_t g;              /* The register that points to the running g, or TS_NO_REGISTER. */
    int32_t goroutine_of_m; /* The offset of m.curg, or 0. */
    int32_t injected_gap;   /* The room that an injected call takes to save the link register. */
};

/* Steps through a function's code in address order. */
struct pc_cursor {
    const struct ts_image *image;
    uint64_t address, next, end;
    struct ts_instruction instruction;
};

static struct pc_cursor cursor_on(const struct go *go, const struct ts_go_function *function)
{
    return (struct pc_cursor){
        .image = go->table.image, .next = function->range.start, .end = function->range.end};
}

static bool advance(struct pc_cursor *cursor)
{
    cursor->address = cursor->next;
    if (cursor->address >= cursor->end ||
        !ts_image_decode(cursor->image, (struct ts_place){cursor->address, 0},
                         &cursor->instruction))
        return false;
    cursor->next += cursor->instruction.length;
    return true;
}

/* Runs its statement with `op` at each operation of the instruction. */
#define EACH_OP(cursor)                                                                            \
    for (const struct ts_op *op = (cursor).instruction.ops;                                        \
         op < (cursor).instruction.ops + (cursor).instruction.op_count; op++)

static bool writes_register(const struct ts_op *op)
{
    return op->kind != TS_OP_STORE && op->kind != TS_OP_COMPARE && op->target < TS_MAX_REGISTERS;
}

static bool replaces_sp(const struct pc_cursor *cursor)
{
    unsigned sp = cursor->image->abi->sp;
    EACH_OP (*cursor)
        if (writes_register(op) && op->target == sp && (op->kind != TS_OP_ADD || op->a != sp))
            return true;
    return false;
}

/* The instructions that run on the other stack: from the first change of sp, through the call, to
 * the next change. Empty in a wrapper of the same name. */
static struct ts_range find_switch(const struct go *go, const struct ts_go_function *function)
{
    struct ts_range away = {0};
    bool called = false;
    for (struct pc_cursor cursor = cursor_on(go, function); advance(&cursor);) {
        if (!away.start && replaces_sp(&cursor))
            away = (struct ts_range){cursor.next, function->range.end};
        else if (called && replaces_sp(&cursor))
            return (struct ts_range){away.start, cursor.next};
        called |= away.start && (cursor.instruction.transfer == TS_TRANSFER_CALL ||
                                 cursor.instruction.transfer == TS_TRANSFER_INDIRECT_CALL);
    }
    return away;
}

/* Most functions start by checking their stack:  cmp 0x10(%r14),%rsp  or  ldr x16, [x28, #16].
 * Where g lives in thread-local storage, the base has been loaded just before. */
static void learn_g(struct go *go, const struct ts_go_function *function)
{
    uint64_t written = 0;
    for (struct pc_cursor cursor = cursor_on(go, function); advance(&cursor);) {
        if (cursor.instruction.transfer != TS_TRANSFER_NONE)
            return;
        EACH_OP (cursor) {
            if (op->kind == TS_OP_LOAD && op->a < TS_MAX_REGISTERS && !(written & TS_BIT(op->a)) &&
                op->immediate == G_STACK_GUARD * cursor.image->abi->word_size)
                go->g = op->a;
            written |= writes_register(op) ? TS_BIT(op->target) : 0;
        }
    }
}

/* systemstack comes back by way of g.m.curg:  mov 0x30(%rax),%rbx;  mov 0xc0(%rbx),%rax. */
static void learn_goroutine_of_m(struct go *go, const struct ts_go_function *function)
{
    struct ts_range away = find_switch(go, function);
    unsigned m = TS_NO_REGISTER;
    for (struct pc_cursor cursor = cursor_on(go, function); advance(&cursor);) {
        EACH_OP (cursor) {
            if (op->kind != TS_OP_LOAD || !ts_range_holds(away, cursor.address))
                continue;
            if (m != TS_NO_REGISTER && op->a == m) {
                go->goroutine_of_m = (int32_t)op->immediate;
                return;
            }
            if (op->immediate == G_THREAD * cursor.image->abi->word_size)
                m = op->target;
        }
    }
}

/* asyncPreempt gives the room back as it leaves, so it ends with a depth below 0. */
static void learn_injected_gap(struct go *go, const struct ts_go_function *function)
{
    int32_t depth;
    if (ts_go_value_at(&go->table, function, function->depths,
                       ts_go_code_end(&go->table, function) - 1, &depth) &&
        depth < 0 && depth > INT16_MIN)
        go->injected_gap = -depth;
}

static bool yields_at(const struct go *go, const struct ts_go_function *function, uint64_t address)
{
    struct pc_cursor cursor = cursor_on(go, function);
    while (advance(&cursor) && cursor.next <= address) {}
    struct ts_go_function callee;
    if (cursor.next <= address || cursor.instruction.transfer != TS_TRANSFER_CALL ||
        !ts_go_function_at(&go->table, cursor.instruction.destination, &callee))
        return false;
    for (size_t i = 0; i < TS_COUNT(yielders); i++)
        if (!strcmp(callee.name, yielders[i]))
            return true;
    return false;
}

static bool end_here(enum ts_rule_kind kind, struct ts_rule_buffer *out)
{
    ts_rule_begin(out, kind, TS_FROM_RUNTIME);
    return true;
}

/* A frame keeps its return address at its top where calls push it, and otherwise at its bottom.
 * Go saves no register for its caller, but g stays. */
static void frame_rule(const struct go *go, int32_t depth, struct ts_rule_buffer *out)
{
    const struct ts_abi *abi = go->table.image->abi;
    int32_t pushed = (int32_t)ts_abi_pushed_by_call(abi);
    ts_rule_begin(out, TS_RULE_CALLED, TS_FROM_RUNTIME);
    out->rule.cfa = ts_expression_sum(abi->sp, depth + pushed);
    out->rule.return_address = pushed || depth
                                   ? ts_expression_load(TS_CFA, pushed ? -pushed : -depth)
                                   : ts_expression_sum(abi->link, 0);
    out->rule.same = go->g == TS_NO_REGISTER ? 0 : TS_BIT(go->g);
}

/* The interrupted function may have its return address in the link register still, so the handler
 * has pushed that. */
static void injected_rule(const struct go *go, int32_t depth, struct ts_rule_buffer *out)
{
    const struct ts_abi *abi = go->table.image->abi;
    frame_rule(go, depth, out);
    out->rule.kind = TS_RULE_INTERRUPTED;
    if (ts_call_pushes_return(abi))
        return;
    out->rule.cfa.offsets[0] += go->injected_gap;
    if (depth)
        out->rule.return_address.offsets[0] -= go->injected_gap;
    ts_rule_save(out, abi->link, ts_expression_load(TS_CFA, -go->injected_gap));
}

/* A word of the goroutine that this thread is running, plus `offset`. */
static struct ts_expression goroutine_word(const struct go *go, int32_t index, int32_t offset)
{
    int32_t word = go->table.image->abi->word_size;
    return (struct ts_expression){
        .base = go->g,
        .loads = 3,
        .offsets = {G_THREAD * word, go->goroutine_of_m, index * word, offset}};
}

/* On the system stack. `depth` is that of the frame which waits on the goroutine's. */
static bool system_stack_rule(const struct go *go, enum go_role role, int32_t depth,
                              struct ts_rule_buffer *out)
{
    /* Without g there is no way across. Nor is there for morestack where its caller's return
     * address was still in a register. The system stack is then a stack of its own. */
    if (go->g == TS_NO_REGISTER || !go->goroutine_of_m ||
        (role == ROLE_GROWS && ts_has_link_register(go->table.image->abi)))
        return end_here(TS_RULE_ROOT, out);
    frame_rule(go, depth, out);
    out->rule.cfa =
        goroutine_word(go, G_SAVED_SP, role == ROLE_GROWS ? 0 : out->rule.cfa.offsets[0]);
    if (role == ROLE_GROWS)
        out->rule.return_address = goroutine_word(go, G_SAVED_PC, 0);
    return true;
}

static bool switching_rule(const struct go *go, const struct ts_go_function *function,
                           enum go_role role, uint64_t address, int32_t depth,
                           struct ts_rule_buffer *out)
{
    struct ts_range away = find_switch(go, function);
    if (!ts_range_holds(away, address)) {
        frame_rule(go, depth, out);
        /* Further on, asmcgocall aligns a stack that it need not change. */
        return role != ROLE_BORROWS || address < away.start || !away.start ||
               strcmp(function->name, "runtime.asmcgocall") != 0;
    }
    if (role == ROLE_LEAVES || role == ROLE_CALLS_BACK)
        return end_here(role == ROLE_LEAVES ? TS_RULE_ROOT : TS_RULE_COROUTINE, out);
    return ts_go_value_at(&go->table, function, function->depths, away.start - 1, &depth) &&
           depth >= 0 && depth < INT16_MAX && system_stack_rule(go, role, depth, out);
}

static const struct special *special_named(const char *name)
{
    for (size_t i = 0; i < TS_COUNT(specials); i++)
        if (!strcmp(name, specials[i].name))
            return &specials[i];
    return NULL;
}

static bool rule_at(const void *state, uint64_t address, struct ts_rule_buffer *out)
{
    const struct go *go = state;
    struct ts_go_function function;
    int32_t depth;
    if (!ts_go_function_at(&go->table, address, &function) ||
        !ts_go_value_at(&go->table, &function, function.depths, address, &depth) || depth < 0 ||
        depth > INT32_MAX / 2)
        return false;
    const struct special *special = special_named(function.name);
    if (!special) {
        if (!strcmp(function.name, "runtime.newstack") && yields_at(go, &function, address))
            return end_here(TS_RULE_ROOT, out);
        frame_rule(go, depth, out);
        return !function.writes_sp;
    }
    switch (special->role) {
    case ROLE_ROOT:
        return end_here(TS_RULE_ROOT, out);
    case ROLE_FOREIGN:
        return false;
    case ROLE_INJECTED:
        injected_rule(go, depth, out);
        return true;
    default:
        return switching_rule(go, &function, special->role, address, depth, out);
    }
}

static unsigned source_at(const void *state, uint64_t address,
                          struct ts_source_frame out[TS_MAX_SOURCE_FRAMES])
{
    return ts_go_source_at(&((const struct go *)state)->table, address, out);
}

static void learn_from(struct go *go, const struct ts_go_function *function)
{
    if (!strcmp(function->name, "runtime.gcStart"))
        learn_g(go, function);
    else if (!strcmp(function->name, "runtime.systemstack"))
        learn_goroutine_of_m(go, function);
    else if (!strcmp(function->name, "runtime.asyncPreempt"))
        learn_injected_gap(go, function);
}

static bool open_tables(const struct ts_runtime_file *file, GArray *symbols,
                        struct ts_runtime_tables *out)
{
    struct ts_go_table table;
    if (!ts_go_table_open(file, &table))
        return false;
    struct go *go = g_new(struct go, 1);
    *go = (struct go){
        .table = table, .g = TS_NO_REGISTER, .injected_gap = file->image->abi->word_size};
    uint64_t reached = 0;
    for (uint32_t i = 0; i < table.count; i++) {
        struct ts_go_function function;
        /* C functions that Go's own linker took in have no tables. */
        if (!ts_go_function(&table, i, &function) || !function.depths ||
            function.range.start < reached)
            continue;
        reached = function.range.end;
        struct ts_symbol symbol = {.address = function.range.start,
                                   .size = ts_go_code_end(&table, &function) - function.range.start,
                                   .name = function.name,
                                   .kind = TS_SYMBOL_FUNCTION,
                                   .global = true};
        g_array_append_val(symbols, symbol);
        learn_from(go, &function);
    }
    *out = (struct ts_runtime_tables){
        go, rule_at, source_at, {(uintptr_t)table.names.at, (uintptr_t)table.units.at}};
    return true;
}

const struct ts_runtime ts_go = {.open_tables = open_tables};
