#include "runtimes/generated_code.h"

#include "core/rules/from_returns.h"
#include "core/rules/trampolines.h"

#include <string.h>

enum {
    REACH = 32 << 10, /* How far from a pc, each way, the analysis sees. */
    FINGERPRINT_SIZE = 32,
    TRUSTED_MICROSECONDS = 20000, /* How long code is taken to stay without a look at it. */
    MOST_SITES = 1 << 16,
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

void ts_generated_code_init(struct ts_generated_code *code, const struct ts_program_view *view)
{
    *code = (struct ts_generated_code){
        .view = *view, .sites = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free)};
}

void ts_generated_code_deinit(struct ts_generated_code *code)
{
    g_hash_table_unref(code->sites);
    g_free(code->window);
}

/* Generated code comes and goes, so each analysis starts afresh, on a copy of the bytes near by. */
static bool follow_to_returns(struct ts_generated_code *code, struct ts_range area,
                              const struct ts_returns_request *from, struct ts_rule_buffer *out)
{
    uint64_t start = from->place.address - MIN(from->place.address - area.start, REACH);
    size_t size = from->place.address - start + MIN(area.end - from->place.address, REACH);
    code->window = code->window ?: g_malloc(2 * REACH);
    size = code->view.read(code->view.context, start, code->window, size, NULL);
    struct ts_image image = {.abi = code->view.space->abi,
                             .segments = {{start, size, code->window, .executable = true}},
                             .segment_count = 1};
    struct ts_arena cache = code->view.arenas->cache;
    struct ts_code analysed;
    ts_code_init(&analysed, &image, &cache, &code->view.arenas->scratch);
    /* Some kernels and emulators keep their signal trampolines in a page of no file. */
    for (uint16_t mode = 0; mode <= image.abi->has_modes; mode++)
        if ((from->place.mode == mode || from->place.mode == TS_MODE_UNKNOWN) &&
            ts_signal_rule(&analysed, (struct ts_place){from->place.address, mode},
                           !from->is_return, out))
            return true;
    return from->place.mode != TS_MODE_UNKNOWN &&
           ts_rule_from_returns(&analysed, from, out) == TS_RETURNS_FOUND;
}

static uint64_t key_of(const struct ts_returns_request *from)
{
    return from->place.address << 1 | from->is_return;
}

static struct known_site *learn_site(struct ts_generated_code *code, struct ts_range area,
                                     const struct ts_returns_request *from)
{
    struct ts_rule_buffer buffer;
    bool found = follow_to_returns(code, area, from, &buffer);
    size_t saved_size = found ? buffer.rule.saved_count * sizeof *buffer.saved : 0;
    struct known_site *site = g_malloc0(sizeof *site + saved_size);
    site->key = key_of(from);
    site->has_rule = found;
    if (found) {
        site->rule = buffer.rule;
        site->rule.saved = memcpy(site->saved, buffer.saved, saved_size);
    }
    if (g_hash_table_size(code->sites) >= MOST_SITES)
        g_hash_table_remove_all(code->sites);
    g_hash_table_replace(code->sites, &site->key, site);
    return site;
}

/* NULL if the code cannot be read. What is known already outlasts the process. */
static const struct known_site *site_at(struct ts_generated_code *code, struct ts_range area,
                                        const struct ts_returns_request *from)
{
    uint64_t key = key_of(from);
    struct known_site *site = g_hash_table_lookup(code->sites, &key);
    code->now = code->now ?: g_get_monotonic_time();
    if (site && code->now - site->checked < TRUSTED_MICROSECONDS)
        return site;
    uint8_t fingerprint[FINGERPRINT_SIZE] = {0};
    if (!ts_range_holds(area, from->place.address) ||
        !code->view.read(code->view.context, from->place.address, fingerprint, sizeof fingerprint,
                         NULL))
        return site;
    if (!site || memcmp(site->fingerprint, fingerprint, sizeof fingerprint) != 0) {
        site = learn_site(code, area, from);
        memcpy(site->fingerprint, fingerprint, sizeof fingerprint);
    }
    site->checked = code->now;
    return site;
}

const struct ts_rule *ts_generated_code_rule(struct ts_generated_code *code,
                                             const struct ts_unwinder *unwinder, bool *was_read)
{
    struct ts_returns_request from = {.place = {unwinder->pc.address, unwinder->registers.mode},
                                      .is_return = unwinder->pc.is_return,
                                      .past_calls = true};
    struct ts_range area = {0};
    code->view.mapping_at(code->view.context, unwinder->pc.address, &area);
    const struct known_site *site = site_at(code, area, &from);
    if (was_read)
        *was_read = site;
    return site && site->has_rule ? &site->rule : NULL;
}

const struct ts_rule *ts_generated_code_frame_record(struct ts_generated_code *code)
{
    return ts_frame_pointer_rule(code->view.space->abi, &code->rule);
}
