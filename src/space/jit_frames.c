#include "space/walker_private.h"

#include "core/base/reader.h"
#include "core/image/tables.h"
#include "core/rules/claims.h"
#include "core/rules/from_returns.h"

#include <string.h>

enum {
    REACH = 32 << 10, /* How far from a pc, each way, the analysis sees. */
    FINGERPRINT_SIZE = 32,
    TRUSTED_MICROSECONDS = 20000, /* How long code is taken to stay without a look at it. */
    MOST_SITES = 1 << 16,
    MOST_SEARCHES = 4, /* For a host frame, in one mapping. */
    HAS_HOST = -1,
    HOST_RECORD_WORDS = 3,       /* LuaJIT's C frame has its lua_State in one of these. */
    SMALLEST_HOST_NESTING = 112, /* Its frame, and the least that a C function between two takes. */
};

/* What the bytes at one pc have said. */
struct known_site {
    uint64_t key;
    uint8_t fingerprint[FINGERPRINT_SIZE];
    gint64 checked;
    bool has_rule;
    struct ts_rule rule;
    struct ts_expression saved[];
};

void ts_jit_frames_init(struct ts_jit_frames *frames)
{
    *frames = (struct ts_jit_frames){
        .sites = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free),
        .areas = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL)};
}

void ts_jit_frames_deinit(struct ts_jit_frames *frames)
{
    g_hash_table_unref(frames->sites);
    g_hash_table_unref(frames->areas);
    g_free(frames->window);
}

/* Generated code comes and goes, so each analysis starts afresh, on a copy of the bytes near by. */
static bool follow_way_out(struct ts_walker *walker, struct ts_range area,
                           const struct ts_returns_request *from, struct ts_rule_buffer *out)
{
    struct ts_jit_frames *frames = &walker->jit;
    uint64_t start = from->place.address - MIN(from->place.address - area.start, REACH);
    size_t size = from->place.address - start + MIN(area.end - from->place.address, REACH);
    frames->window = frames->window ?: g_malloc(2 * REACH);
    size = ts_walker_read_lasting(walker, start, frames->window, size);
    struct ts_image image = {.abi = walker->space.abi,
                             .segments = {{start, size, frames->window, .executable = true}},
                             .segment_count = 1};
    struct ts_arena cache = walker->arenas.cache;
    struct ts_code code;
    ts_code_init(&code, &image, &cache, &walker->arenas.scratch);
    return ts_rule_from_returns(&code, from, out) == TS_RETURNS_FOUND;
}

static uint64_t key_of(const struct ts_returns_request *from)
{
    return from->place.address << 1 | from->is_return;
}

static struct known_site *learn_site(struct ts_walker *walker, struct ts_range area,
                                     const struct ts_returns_request *from)
{
    struct ts_rule_buffer buffer;
    bool found = from->place.mode != TS_MODE_UNKNOWN && follow_way_out(walker, area, from, &buffer);
    size_t saved_size = found ? buffer.rule.saved_count * sizeof *buffer.saved : 0;
    struct known_site *site = g_malloc0(sizeof *site + saved_size);
    site->key = key_of(from);
    site->has_rule = found;
    if (found) {
        site->rule = buffer.rule;
        site->rule.saved = memcpy(site->saved, buffer.saved, saved_size);
    }
    if (g_hash_table_size(walker->jit.sites) >= MOST_SITES)
        g_hash_table_remove_all(walker->jit.sites);
    g_hash_table_replace(walker->jit.sites, &site->key, site);
    return site;
}

/* NULL if the code cannot be read. What is known already outlasts the process. */
static const struct known_site *site_at(struct ts_walker *walker, struct ts_range area,
                                        const struct ts_returns_request *from)
{
    struct ts_jit_frames *frames = &walker->jit;
    uint64_t key = key_of(from);
    struct known_site *site = g_hash_table_lookup(frames->sites, &key);
    frames->now = frames->now ?: g_get_monotonic_time();
    if (site && frames->now - site->checked < TRUSTED_MICROSECONDS)
        return site;
    uint8_t fingerprint[FINGERPRINT_SIZE] = {0};
    if (!ts_range_holds(area, from->place.address) ||
        !ts_walker_read_lasting(walker, from->place.address, fingerprint, sizeof fingerprint))
        return site;
    if (!site || memcmp(site->fingerprint, fingerprint, sizeof fingerprint) != 0) {
        site = learn_site(walker, area, from);
        memcpy(site->fingerprint, fingerprint, sizeof fingerprint);
    }
    site->checked = frames->now;
    return site;
}

static bool area_has_host(struct ts_walker *walker, struct ts_range area, uint64_t address)
{
    struct ts_jit_frames *frames = &walker->jit;
    int searches = GPOINTER_TO_INT(g_hash_table_lookup(frames->areas, &area.start));
    if (searches == HAS_HOST || searches == MOST_SEARCHES)
        return searches == HAS_HOST;
    searches = ts_find_host_frame(walker, address, &frames->host) ? HAS_HOST : searches + 1;
    if (g_hash_table_size(frames->areas) >= MOST_SITES)
        g_hash_table_remove_all(frames->areas);
    g_hash_table_replace(frames->areas, g_memdup2(&area.start, sizeof area.start),
                         GINT_TO_POINTER(searches));
    return searches == HAS_HOST;
}

static bool read_word(struct ts_walker *walker, uint64_t address, uint64_t *out)
{
    const struct ts_abi *abi = walker->space.abi;
    uint8_t word[sizeof *out];
    if (ts_walker_read_lasting(walker, address, word, abi->word_size) != abi->word_size)
        return false;
    *out = ts_load(word, abi->word_size, abi->big_endian);
    return true;
}

/* Whether the sample's own copy has the runtime's record among the first words of a frame. */
static bool copy_holds(const struct ts_walker *walker, uint64_t frame, uint64_t record)
{
    const struct ts_abi *abi = walker->space.abi;
    const struct ts_table *stack = &walker->target.stack;
    struct ts_reader words = ts_reader_of(stack->bytes, stack->size, abi->big_endian);
    ts_read_bytes(&words, frame - stack->address);
    for (unsigned i = 0; i < HOST_RECORD_WORDS; i++)
        if (ts_read(&words, abi->word_size) == record)
            return !words.failed;
    return false;
}

/* A process that has run on since the sample may be in another host frame by now. Its answer counts
 * only if the copy bears it out, and it is so near that no other such frame fits in between. */
static bool read_host_sp(struct ts_walker *walker, const struct ts_registers *registers,
                         uint64_t *out)
{
    struct ts_jit_frames *frames = &walker->jit;
    const struct ts_expression *sp = &frames->host.sp;
    uint64_t record, word;
    if (!(registers->known & TS_BIT(sp->base)))
        return false;
    bool is_read =
        read_word(walker, registers->values[sp->base] + (uint64_t)sp->offsets[0], &record) &&
        read_word(walker, record + (uint64_t)sp->offsets[1], &word);
    if (is_read) {
        frames->host_record = record;
        frames->host_sp = word & frames->host.sp_mask;
    }
    *out = frames->host_sp;
    if (walker->target.stands_still || !walker->target.tid)
        return is_read;
    return *out - registers->values[walker->space.abi->sp] < SMALLEST_HOST_NESTING &&
           copy_holds(walker, *out, frames->host_record);
}

/* The rule that holds once the handler has gone back to the host frame, moved to this sp. */
static const struct ts_rule *host_rule(struct ts_walker *walker,
                                       const struct ts_registers *registers)
{
    struct ts_jit_frames *frames = &walker->jit;
    struct ts_rule *rule = &frames->rule.rule;
    unsigned sp = walker->space.abi->sp;
    uint64_t host_sp;
    if (!ts_claimed_rule(ts_walker_code(walker, frames->host.file), frames->host.handler.end,
                         &frames->rule) ||
        rule->cfa.base != sp || rule->cfa.loads)
        return NULL;
    rule->same = 0;
    if (!read_host_sp(walker, registers, &host_sp))
        rule->cfa = frames->host.sp; /* The unwinder will find what is missing, and say so. */
    else if (host_sp - registers->values[sp] < INT16_MAX)
        rule->cfa.offsets[0] += (int32_t)(host_sp - registers->values[sp]);
    else
        return NULL;
    return rule;
}

static enum ts_jit_runtime find_runtime(const struct ts_mappings *mappings)
{
    bool is_program = true;
    for (uint32_t i = 0; i < mappings->items->len; i++) {
        struct ts_mapped_file *file = ts_mapping_at(mappings, i)->file;
        if (!file)
            continue;
        if (g_str_has_suffix(file->path, "/libjvm.so"))
            return TS_JIT_HOTSPOT;
        /* Opening every file to ask would cost too much. */
        if ((is_program || strstr(file->path, "/libnode") || strstr(file->path, "/libv8")) &&
            ts_mapped_file_open(file) && file->has_v8)
            return TS_JIT_V8;
        is_program = false;
    }
    return TS_JIT_OTHER;
}

static enum ts_jit_runtime runtime_of(struct ts_walker *walker)
{
    struct ts_jit_frames *frames = &walker->jit;
    if (frames->runtime_serial != walker->target.mappings->serial) {
        frames->runtime_serial = walker->target.mappings->serial;
        frames->runtime = find_runtime(walker->target.mappings);
    }
    return frames->runtime;
}

static const struct ts_rule *frame_pointer_rule(struct ts_walker *walker)
{
    return ts_frame_pointer_rule(walker->space.abi, &walker->jit.rule);
}

/* What has no way out in HotSpot is its interpreter. That puts its locals above its frame record,
 * and so keeps its caller's sp in the word below. A compiled caller needs that. */
static const struct ts_rule *interpreter_rule(struct ts_walker *walker)
{
    const struct ts_abi *abi = walker->space.abi;
    const struct ts_rule *rule = frame_pointer_rule(walker);
    walker->jit.rule.rule.cfa = ts_expression_load(abi->frame_pointer, -abi->word_size);
    return rule;
}

static const struct ts_rule *generated_rule(struct ts_walker *walker,
                                            const struct ts_unwinder *unwinder)
{
    struct ts_range area = ((const struct ts_walker_module *)unwinder->module)->range;
    struct ts_returns_request from = {.place = {unwinder->pc.address, unwinder->registers.mode},
                                      .is_return = unwinder->pc.is_return,
                                      .past_calls = true};
    /* V8 makes a frame record before any call, and its callees change sp. */
    if ((!walker->target.tid && !walker->target.bytes_at) ||
        (from.is_return && runtime_of(walker) == TS_JIT_V8))
        return frame_pointer_rule(walker);
    if (runtime_of(walker) == TS_JIT_OTHER && area_has_host(walker, area, unwinder->pc.address))
        return host_rule(walker, &unwinder->registers);
    const struct known_site *site = site_at(walker, area, &from);
    if (site && site->has_rule)
        return &site->rule;
    return site && runtime_of(walker) == TS_JIT_HOTSPOT ? interpreter_rule(walker)
                                                        : frame_pointer_rule(walker);
}

/* V8's built-in functions are in its file, but have no tables and keep to no C convention: callees
 * take their own arguments off the stack. So sp says nothing once there is a frame record. */
static bool is_framed_builtin(struct ts_walker *walker, const struct ts_unwinder *unwinder)
{
    const struct ts_site *site = unwinder->site;
    uint64_t address = ts_pc_inside(unwinder->pc) - unwinder->module->bias;
    bool framed = site->rule ? !(site->rule->same & TS_BIT(walker->space.abi->frame_pointer))
                             : unwinder->pc.is_return;
    return framed && !ts_claimed_rule(unwinder->module->code, address, &walker->jit.rule);
}

void ts_jit_frames_advise(struct ts_walker *walker, struct ts_unwinder *unwinder)
{
    /* With no rule at all, the unwinder would try the frame pointer. */
    static const struct ts_rule lost = {.cfa.base = TS_NO_REGISTER};
    struct ts_jit_frames *frames = &walker->jit;
    const struct ts_module *module = unwinder->module;
    const struct ts_mapped_file *file = module->owner;
    const struct ts_rule *rule;
    if (module->jit)
        rule = generated_rule(walker, unwinder);
    else if (unwinder->site && file == frames->host.file &&
             ts_range_holds(frames->host.handler, ts_pc_inside(unwinder->pc) - module->bias))
        rule = host_rule(walker, &unwinder->registers);
    else if (unwinder->site && file->has_v8 && is_framed_builtin(walker, unwinder))
        rule = frame_pointer_rule(walker);
    else
        return;
    frames->site = (struct ts_site){.rule = rule ?: &lost, .follows_call = true};
    unwinder->site = &frames->site;
}
