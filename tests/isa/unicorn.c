/* Works out what an instruction's operations foretell, runs it in Unicorn, and compares. */
#include "isa/subject.h"
#include "support/unit.h"

#include <inttypes.h>

/* Data fills the memory from address 0. Each trial's code has a fresh place in the middle. */
enum { MEMORY_SIZE = 1 << 23, CODE_START = 1 << 22, CODE_SIZE = 1 << 20, CODE_STEP = 32 };
enum { MAX_WRITES = 1024, MAX_REPORTS = 20, SEED = 1 };

struct value {
    uint64_t bits;
    bool known;
};

struct store {
    struct value address, value;
    unsigned size;
};

struct forecast {
    struct value registers[TS_REGISTERS_AND_TEMPS];
    struct value conditions[TS_OWN_FLAGS + 1];
    uint32_t compared; /* A bit for each flag set. */
    struct store stores[TS_MAX_OPS];
    unsigned store_count;
};

struct machine {
    const struct subject *subject;
    const struct ts_abi *abi;
    uc_engine *engine;
    uc_context *start;
    GRand *random;
    uint8_t *memory;
    struct store writes[MAX_WRITES];
    unsigned write_count;
    bool interrupted;
};

uint32_t conditions_of(bool negative, bool zero, bool below, bool overflow)
{
    const bool holds[] = {[TS_EQUAL / 2] = zero,
                          [TS_BELOW / 2] = below,
                          [TS_ABOVE / 2] = !below && !zero,
                          [TS_LESS / 2] = negative != overflow,
                          [TS_GREATER / 2] = negative == overflow && !zero,
                          [TS_NEGATIVE / 2] = negative,
                          [TS_OVERFLOW / 2] = overflow};
    uint32_t conditions = 0;
    for (unsigned pair = TS_EQUAL / 2; pair < TS_COUNT(holds); pair++)
        conditions |= 1u << (pair * 2 + !holds[pair]);
    return conditions;
}

uint64_t read_register(uc_engine *engine, int id)
{
    uint64_t value = 0;
    assert_int_equal(uc_reg_read(engine, id, &value), UC_ERR_OK);
    return value;
}

void write_register(uc_engine *engine, int id, uint64_t value)
{
    assert_int_equal(uc_reg_write(engine, id, &value), UC_ERR_OK);
}

static uint64_t wrap(const struct machine *machine, uint64_t bits)
{
    return ts_zero_extend(bits, machine->abi->word_size * 8);
}

static uint64_t extend(const struct ts_op *op, uint64_t bits, unsigned size)
{
    g_assert(size >= 1 && size <= 8);
    return op->flags & TS_OP_SIGNED ? (uint64_t)ts_sign_extend(bits, size * 8)
                                    : ts_zero_extend(bits, size * 8);
}

static struct value value_of(const struct forecast *forecast, unsigned name)
{
    return name == TS_NO_REGISTER ? (struct value){0, true} : forecast->registers[name];
}

static uint32_t compare(const struct machine *machine, const struct ts_op *op, uint64_t a,
                        uint64_t b)
{
    int64_t left = (int64_t)(a << (64 - op->size * 8)), right = (int64_t)(b << (64 - op->size * 8));
    int64_t difference;
    bool overflow = __builtin_sub_overflow(left, right, &difference);
    uint32_t conditions =
        conditions_of(difference < 0, difference == 0, (uint64_t)left < (uint64_t)right, overflow);
    return machine->subject->compared ? machine->subject->compared(op, conditions) : conditions;
}

static void apply(const struct machine *machine, const struct ts_op *op, struct forecast *forecast)
{
    struct value a = value_of(forecast, op->a), b = value_of(forecast, op->b);
    uint64_t x = b.bits * (uint64_t)op->scale + (uint64_t)op->immediate;
    struct value result = {wrap(machine, a.bits + x), a.known && b.known};
    switch (op->kind) {
    case TS_OP_ADD:
        break;
    case TS_OP_AND:
        result.bits = a.bits & x;
        break;
    case TS_OP_OR:
        result.bits = a.bits | x;
        break;
    case TS_OP_SHIFT_RIGHT:
        result.bits = extend(op, a.bits, machine->abi->word_size);
        result.bits = op->flags & TS_OP_SIGNED ? (uint64_t)((int64_t)result.bits >> op->immediate)
                                               : result.bits >> op->immediate;
        break;
    case TS_OP_EXTEND:
        result.bits = extend(op, a.bits, op->size);
        break;
    case TS_OP_LOAD:
        if (op->target == TS_NO_REGISTER)
            return;
        result.known &= result.bits <= MEMORY_SIZE - 8;
        if (result.known)
            result.bits = extend(
                op, ts_load(machine->memory + result.bits, op->size, machine->abi->big_endian),
                op->size);
        break;
    case TS_OP_STORE:
        a = op->target == TS_NO_REGISTER ? (struct value){0} : forecast->registers[op->target];
        forecast->stores[forecast->store_count++] = (struct store){result, a, op->size};
        return;
    case TS_OP_COMPARE:
        forecast->conditions[op->target] =
            (struct value){compare(machine, op, a.bits, x), result.known};
        forecast->compared |= 1u << op->target;
        return;
    default:
        result.known = false;
    }
    forecast->registers[op->target] = (struct value){wrap(machine, result.bits), result.known};
}

static struct value condition_holds(const struct ts_instruction *instruction,
                                    const struct forecast *forecast)
{
    if (instruction->condition <= TS_OPAQUE)
        return (struct value){true, instruction->condition == TS_ALWAYS};
    struct value conditions = forecast->conditions[instruction->flag_set];
    return (struct value){conditions.bits >> instruction->condition & 1, conditions.known};
}

static const char *memory_fault(const struct machine *machine, const struct forecast *forecast)
{
    const struct store *end = forecast->stores + forecast->store_count;
    for (const struct store *store = forecast->stores; store < end; store++) {
        if (!store->address.known || store->size == 0)
            return NULL;
        if (store->value.known && store->address.bits <= MEMORY_SIZE - 8 &&
            ts_load(machine->memory + store->address.bits, store->size, machine->abi->big_endian) !=
                ts_zero_extend(store->value.bits, store->size * 8))
            return "a stored value";
    }
    for (unsigned i = 0; i < machine->write_count; i++) {
        for (unsigned byte = 0; byte < machine->writes[i].size; byte++) {
            uint64_t address = machine->writes[i].address.bits + byte;
            const struct store *store = forecast->stores;
            while (store < end && address - store->address.bits >= store->size)
                store++;
            if (store == end)
                return "a store that was not foretold";
        }
    }
    return NULL;
}

static const char *state_fault(const struct machine *machine, const struct forecast *forecast)
{
    const struct subject *subject = machine->subject;
    for (unsigned name = 0; name < machine->abi->register_count; name++) {
        int id = subject->register_id(name);
        if (id && forecast->registers[name].known &&
            forecast->registers[name].bits != wrap(machine, read_register(machine->engine, id)))
            return machine->abi->register_names[name];
    }
    for (unsigned set = 0; set < subject->flag_sets; set++) {
        uint32_t mask = forecast->compared >> set & 1 ? subject->condition_mask : 0;
        if (forecast->conditions[set].known &&
            (forecast->conditions[set].bits ^ subject->conditions(machine->engine, set)) &
                (mask ?: UINT32_MAX))
            return "the flags";
    }
    return memory_fault(machine, forecast);
}

static const char *pc_fault(const struct machine *machine, const struct ts_instruction *instruction,
                            uint64_t next, struct value taken, struct value pointer)
{
    uint64_t pc = wrap(machine, read_register(machine->engine, machine->subject->pc));
    if (instruction->flags & TS_REPEATS)
        return NULL;
    if (instruction->transfer == TS_TRANSFER_NONE || (taken.known && !taken.bits))
        return pc == next ? NULL : "the next pc";
    if (!taken.known && pc == next)
        return NULL;
    if (instruction->transfer == TS_TRANSFER_JUMP || instruction->transfer == TS_TRANSFER_CALL)
        return pc == instruction->destination ? NULL : "the destination";
    /* Machines differ in what they make of the low bits. */
    uint64_t mask = machine->abi->address_mask & -(uint64_t)machine->abi->instruction_alignment;
    return !pointer.known || !((pc ^ pointer.bits) & mask) ? NULL : "the indirect destination";
}

/* Mostly what can be a base or an index; sometimes an edge, or anything at all. */
static uint64_t random_value(GRand *random, unsigned boldness)
{
    uint64_t bits = (uint64_t)g_rand_int(random) << 32 | g_rand_int(random);
    if ((unsigned)g_rand_int_range(random, 0, 8) >= boldness)
        return (bits % (MEMORY_SIZE / 32) + 0x10000) & (boldness ? -1 : -64);
    return bits & 1 ? bits >> 1 | bits << 61 : TS_BIT(bits >> 58) - (bits >> 1 & 1);
}

static void randomize(struct machine *machine, struct forecast *forecast)
{
    const struct subject *subject = machine->subject;
    unsigned boldness = (unsigned)g_rand_int_range(machine->random, 0, 3) * 3;
    *forecast = (struct forecast){0};
    uc_context_restore(machine->engine, machine->start);
    for (unsigned name = 0; name < machine->abi->register_count; name++) {
        int id = subject->register_id(name);
        uint64_t bits = wrap(machine, random_value(machine->random, boldness));
        forecast->registers[name] = (struct value){id ? bits : subject->constant, true};
        if (id)
            write_register(machine->engine, id, bits);
    }
    if (subject->set_flags)
        subject->set_flags(machine->engine, g_rand_int(machine->random));
    for (unsigned set = 0; set < subject->flag_sets; set++)
        forecast->conditions[set] = (struct value){subject->conditions(machine->engine, set), true};
}

/* False if the instruction did not finish: it faulted, or this model does not have it. */
static bool run(struct machine *machine, uint64_t address, unsigned length)
{
    machine->write_count = 0;
    machine->interrupted = false;
    uc_err error =
        uc_emu_start(machine->engine, address | (machine->subject->mode & TS_MODE_POINTER_BIT),
                     address + length, 0, 1);
    return !machine->interrupted &&
           (error == UC_ERR_OK || error == UC_ERR_FETCH_UNMAPPED || error == UC_ERR_FETCH_PROT);
}

/* False if nothing was learnt. Otherwise `fault` names what was foretold wrongly, or is NULL. */
static bool try_instruction(struct machine *machine, const struct ts_instruction *instruction,
                            uint64_t address, const char **fault)
{
    struct forecast before, after;
    randomize(machine, &before);
    after = before;
    for (unsigned i = 0; i < instruction->op_count; i++)
        apply(machine, &instruction->ops[i], &after);
    TS_EACH_BIT (set, instruction->spoiled_flags)
        after.conditions[set].known = false;
    bool predicated = instruction->flags & TS_PREDICATED;
    struct value taken = condition_holds(instruction, predicated ? &before : &after);
    if (!run(machine, address, instruction->length))
        return false;
    *fault = state_fault(machine, predicated && taken.known && !taken.bits ? &before : &after);
    if (*fault && predicated && !taken.known)
        *fault = state_fault(machine, &before);
    if (!*fault)
        *fault = pc_fault(machine, instruction, address + instruction->length, taken,
                          after.registers[TS_TEMP0]);
    return true;
}

static void choose_bytes(GRand *random, const GArray *listing, uint8_t bytes[16])
{
    for (unsigned i = 0; i < 16; i++)
        bytes[i] = (uint8_t)g_rand_int(random);
    int kind = g_rand_int_range(random, 0, 6);
    if (kind >= 4)
        return;
    const struct listed *line =
        &g_array_index(listing, struct listed, g_rand_int_range(random, 0, (int)listing->len));
    memcpy(bytes, line->bytes, line->length);
    for (int flips = kind * kind; flips > 0; flips--) {
        int bit = g_rand_int_range(random, 0, (int)line->length * 8);
        bytes[bit / 8] ^= 1 << bit % 8;
    }
}

static void note_write(uc_engine *engine, uc_mem_type type, uint64_t address, int size,
                       int64_t value, void *context)
{
    (void)engine, (void)type, (void)value;
    struct machine *machine = context;
    if (machine->write_count < MAX_WRITES)
        machine->writes[machine->write_count++] =
            (struct store){.address = {address, true}, .size = (unsigned)size};
}

static void note_interrupt(uc_engine *engine, uint32_t number, void *context)
{
    (void)number;
    ((struct machine *)context)->interrupted = true;
    uc_emu_stop(engine);
}

static void machine_init(struct machine *machine, const struct subject *subject)
{
    *machine = (struct machine){.subject = subject,
                                .abi = ts_abi_named(subject->abi),
                                .random = g_rand_new_with_seed(SEED),
                                .memory = g_aligned_alloc(1, MEMORY_SIZE, 1 << 16)};
    for (unsigned i = 0; i < MEMORY_SIZE / 4; i++)
        ((uint32_t *)machine->memory)[i] = g_rand_int(machine->random);
    memset(machine->memory + CODE_START, 0, CODE_SIZE);
    uc_hook hook;
    assert_false(uc_open(subject->arch, subject->engine_mode, &machine->engine));
    if (subject->cpu >= 0)
        assert_false(uc_ctl(machine->engine,
                            (uc_control_type)(UC_CTL_CPU_MODEL | 1u << 26 | 1u << 30),
                            subject->cpu));
    assert_false(uc_mem_map_ptr(machine->engine, 0, MEMORY_SIZE, UC_PROT_READ | UC_PROT_WRITE,
                                machine->memory));
    assert_false(
        uc_mem_protect(machine->engine, CODE_START, CODE_SIZE, UC_PROT_READ | UC_PROT_EXEC));
    assert_false(uc_hook_add(machine->engine, &hook, UC_HOOK_MEM_WRITE, note_write, machine, 1, 0));
    assert_false(uc_hook_add(machine->engine, &hook, UC_HOOK_INTR, note_interrupt, machine, 1, 0));
    if (subject->prepare)
        subject->prepare(machine->engine);
    assert_false(uc_context_alloc(machine->engine, &machine->start));
    assert_false(uc_context_save(machine->engine, machine->start));
}

static void machine_deinit(struct machine *machine)
{
    uc_context_free(machine->start);
    uc_close(machine->engine);
    g_aligned_free(machine->memory);
    g_rand_free(machine->random);
}

static void report(const struct machine *machine, const char *fault, const uint8_t *bytes,
                   const struct ts_instruction *instruction)
{
    g_autofree char *text = describe_instruction(machine->abi, instruction);
    for (unsigned i = 0; i < instruction->length; i++)
        print_error("%02x", bytes[i]);
    print_error(": wrong about %s: %s\n", fault, text);
}

static bool can_try(const struct subject *subject, const uint8_t *bytes,
                    const struct ts_instruction *instruction)
{
    return instruction->transfer < TS_TRANSFER_SYSTEM_CALL &&
           !(subject->is_exempt && subject->is_exempt(bytes, instruction));
}

void check_against_unicorn(const struct subject *subject, const GArray *listing, unsigned count)
{
    struct machine machine;
    machine_init(&machine, subject);
    count *= (unsigned)g_ascii_strtoull(g_getenv("ISA_ROUNDS") ?: "1", NULL, 10);
    unsigned finished = 0, faults = 0;

    for (unsigned trial = 0; trial < count;) {
        uint64_t address = CODE_START + trial * CODE_STEP % CODE_SIZE;
        uint8_t bytes[16];
        struct ts_instruction instruction;
        choose_bytes(machine.random, listing, bytes);
        if (!machine.abi->decode(machine.abi, bytes, sizeof bytes,
                                 (struct ts_place){address, subject->mode}, &instruction) ||
            !can_try(subject, bytes, &instruction))
            continue;
        trial++;
        /* Unicorn may have translated this place for an earlier trial, or as a jump's destination.
         */
        uc_ctl(machine.engine, (uc_control_type)(UC_CTL_TB_REMOVE_CACHE | 2u << 26 | 1u << 30),
               address, address + CODE_STEP);
        memcpy(machine.memory + address, bytes, instruction.length);
        const char *fault = NULL;
        finished += try_instruction(&machine, &instruction, address, &fault);

        memset(machine.memory + address, 0, CODE_STEP); /* A later jump must not come upon it. */
        if (fault && faults++ < MAX_REPORTS)
            report(&machine, fault, bytes, &instruction);
    }
    machine_deinit(&machine);
    print_message("%s: %u of %u finished instructions agree with Unicorn\n", subject->abi,
                  finished - faults, finished);
    assert_int_equal(faults, 0);
    assert_true(finished > count / 3);
}
