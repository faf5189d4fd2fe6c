#include "core/functions/boundaries.h"

#include "core/functions/declared.h"
#include "core/functions/hints.h"
#include "core/functions/stubs.h"
#include "core/functions/symbol_lookup.h"

static bool is_entry_of(const struct ts_piece *piece, uint64_t address)
{
    bool is_own = piece->kind != TS_PIECE_INFERRED || (piece->placed && !piece->parent);
    return piece->certain && is_own &&
           (address == piece->range.start || address == piece->range.start + piece->local_entry);
}

static bool starts_in_declared(struct ts_code *code, const struct ts_piece *piece, uint64_t address)
{
    uint64_t next;
    const struct ts_symbol *symbol = ts_symbol_exactly_at(code->image, address, &next);
    if (is_entry_of(piece, address))
        return true;
    if (!symbol && address > piece->range.start + piece->local_entry)
        code->extents->no_entries =
            (struct ts_range){address, next < piece->range.end ? next : piece->range.end};
    return false;
}

bool ts_function_starts_at(struct ts_code *code, uint64_t address)
{
    struct ts_range gap;
    if (!ts_extents_open(code) || ts_range_holds(code->extents->no_entries, address))
        return false;
    const struct ts_piece *piece = ts_declared_at(code, address, &gap);
    if (piece)
        return starts_in_declared(code, piece, address);
    if (!gap.end || !code->image->abi->decode)
        return false;
    if ((piece = ts_swept_at(code, address)))
        return is_entry_of(piece, address);
    struct ts_code_range section;
    if (ts_image_code_range(code->image, address, &section) && section.stubs)
        return ts_is_bound_stub(code, (struct ts_place){address, 0});
    if (!ts_gap_is_minor(code->image, gap))
        ts_search_calls(code, address, gap);
    struct ts_entry_hint hint = ts_hint_at(code, address);
    return hint.trust && !hint.is_cold_part &&
           (hint.trust == TS_TRUST_SURE || hint.source != TS_FROM_SYMBOL);
}

bool ts_part_starts_at(struct ts_code *code, uint64_t address)
{
    struct ts_range gap;
    if (!ts_extents_open(code) || ts_range_holds(code->extents->no_entries, address))
        return false;
    const struct ts_piece *piece = ts_declared_at(code, address, &gap);
    return piece && piece->range.start == address &&
           (piece->kind == TS_PIECE_FRAGMENT || piece->certain);
}

void ts_code_init(struct ts_code *code, const struct ts_image *image, struct ts_arena *cache,
                  struct ts_arena *scratch)
{
    static const struct ts_boundaries known = {ts_function_starts_at, ts_part_starts_at};
    *code =
        (struct ts_code){.image = image, .boundaries = &known, .cache = cache, .scratch = scratch};
}
