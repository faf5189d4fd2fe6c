#include "audit/placement.h"

#include "audit/edits.h"
#include "core/base/sort.h"

/* Before or after a statement. */
struct place {
    GArray *marks;    /* Their indexes. NULL if it is never assembled. */
    uint16_t refused; /* A bit for each role that it cannot serve. */
    const char *texts[TS_ROLE_COUNT];
};

struct placer {
    const struct ts_source_map *map;
    struct place *places;
    GArray *by_role[TS_ROLE_COUNT]; /* struct ts_keyed: the needs by address. */
    struct ts_need *needs;
};

static void clear_need(void *item)
{
    struct ts_need *need = item;
    g_free(need->forms[0]);
    g_free(need->forms[1]);
}

GArray *ts_needs_create(void)
{
    GArray *needs = g_array_new(FALSE, FALSE, sizeof(struct ts_need));
    g_array_set_clear_func(needs, clear_need);
    return needs;
}

static struct place *place_of(const struct placer *placer, const struct ts_mark *mark)
{
    return &placer->places[2 * mark->statement + mark->is_after];
}

static struct ts_need *need_at(const struct placer *placer, enum ts_directive_role role,
                               uint64_t address)
{
    const struct ts_keyed *keys = (const void *)placer->by_role[role]->data;
    size_t count = ts_count_up_to(keys, placer->by_role[role]->len, sizeof *keys, address);
    struct ts_need *need = count ? &placer->needs[keys[count - 1].index] : NULL;
    return need && address <= need->last_address ? need : NULL;
}

static bool is_start(enum ts_directive_role role)
{
    return role >= TS_ROLE_EXIDX_START;
}

/* At one address, a table's start must follow the end of the one before, new or the source's own;
 * and all else of a table must lie between its own two. */
static bool is_in_order(const struct placer *placer, enum ts_directive_role role, size_t index)
{
    const struct ts_source_map *map = placer->map;
    bool is_cfi = role == TS_ROLE_CFI_ROW || role == TS_ROLE_CFI_END || role >= TS_ROLE_CFI_START;
    if (role == TS_ROLE_SIZE || role == TS_ROLE_TYPE)
        return true;
    uint64_t address = ts_mark(map, index)->address;
    const struct ts_need *end =
        need_at(placer, is_cfi ? TS_ROLE_CFI_END : TS_ROLE_EXIDX_END, address);
    if (is_start(role) && end && end->mark != SIZE_MAX && end->mark > index)
        return false;
    const char *opener = is_cfi ? ".cfi_startproc" : ".fnstart";
    const char *closer = is_cfi ? ".cfi_endproc" : ".fnend";
    size_t count;
    const struct ts_keyed *others = ts_marks_between(map, address, address, &count);
    for (size_t i = 0; i < count; i++) {
        const struct ts_mark *other = ts_mark(map, others[i].index);
        bool is_past = others[i].index < index;
        if (other->is_after)
            continue;
        if (ts_statement_is(&map->assembly, other->statement, closer) && is_past != is_start(role))
            return false;
        if (ts_statement_is(&map->assembly, other->statement, opener) &&
            (role == TS_ROLE_CFI_FIRST_ROW ? !is_past : is_past && !is_start(role)))
            return false;
    }
    return true;
}

/* Whether every passing of a place is at a need of its own, which has no place yet, for one text.
 */
static bool serves(const struct placer *placer, const struct place *place,
                   const struct ts_need *need, unsigned form)
{
    const struct ts_need *previous = NULL;
    for (unsigned i = 0; i < place->marks->len; i++) {
        size_t index = g_array_index(place->marks, uint32_t, i);
        const struct ts_mark *mark = ts_mark(placer->map, index);
        const struct ts_statement *statement =
            ts_statement(&placer->map->assembly, mark->statement);
        const struct ts_need *other = need_at(placer, need->role, mark->address);
        /* In a #define, the # of `.pad #8` would be the preprocessor's. */
        if (!other || other == previous || other->mark != SIZE_MAX || !need->forms[form] ||
            g_strcmp0(other->forms[form], need->forms[form]) != 0 ||
            (form && other->definition && other->definition != statement->definition) ||
            (statement->kind == TS_STATEMENT_SEPARATOR && strchr(need->forms[form], '#')) ||
            !is_in_order(placer, need->role, index))
            return false;
        previous = other;
    }
    return true;
}

/* Lower is better: the source's own lines, outside macros; both ends of a pair outside
 * conditionals; and then next to the instruction or the label that it is about. */
static uint64_t rank_of(const struct placer *placer, const struct ts_need *need, size_t index)
{
    const struct ts_source_map *map = placer->map;
    const struct ts_mark *mark = ts_mark(map, index);
    const struct ts_statement *statement = ts_statement(&map->assembly, mark->statement);
    unsigned depth = statement->depth + (statement->kind == TS_STATEMENT_ELSE) +
                     (statement->kind == (mark->is_after ? TS_STATEMENT_IF : TS_STATEMENT_ENDIF));
    uint64_t rank = ts_expansion_is_included(&map->expansion, statement->start);
    rank = rank << 8 | MIN(ts_mark_nesting(map, mark), UINT8_MAX);
    rank = rank << 8 | (need->role > TS_ROLE_CFI_ROW ? MIN(depth, UINT8_MAX) : 0);
    rank = rank << 1 | (need->role == TS_ROLE_TYPE && statement->kind != TS_STATEMENT_LABEL);
    return rank << 32 | (is_start(need->role) ? UINT32_MAX - index : index);
}

struct choice {
    struct place *place;
    unsigned form;
    uint64_t rank;
};

/* Among the places that are assembled once, or else those that serve the most needs. */
static struct choice choose(const struct placer *placer, const struct ts_need *need, bool shared)
{
    struct choice best = {0};
    size_t count;
    const struct ts_keyed *marks =
        ts_marks_between(placer->map, need->address, need->last_address, &count);
    for (size_t i = 0; i < count; i++) {
        struct place *place = place_of(placer, ts_mark(placer->map, marks[i].index));
        if ((place->marks->len > 1) != shared || place->refused & TS_BIT(need->role))
            continue;
        unsigned form = !serves(placer, place, need, 0);
        if (form && !serves(placer, place, need, form)) {
            place->refused |= TS_BIT(need->role);
            continue;
        }
        struct choice choice = {place, form, rank_of(placer, need, marks[i].index)};
        if (!best.place || place->marks->len > best.place->marks->len ||
            (place->marks->len == best.place->marks->len && choice.rank < best.rank))
            best = choice;
    }
    return best;
}

static void take(const struct placer *placer, const struct ts_need *need, struct choice choice)
{
    if (!choice.place)
        return;
    choice.place->texts[need->role] = need->forms[choice.form];
    for (unsigned i = 0; i < choice.place->marks->len; i++) {
        size_t index = g_array_index(choice.place->marks, uint32_t, i);
        need_at(placer, need->role, ts_mark(placer->map, index)->address)->mark = index;
    }
}

/* Those that can only share a place go first, since that takes in needs that have a choice. */
static void place_role(const struct placer *placer, enum ts_directive_role role)
{
    for (int shared = true; shared >= false; shared--) {
        for (unsigned i = 0; i < placer->by_role[role]->len; i++) {
            const struct ts_need *need =
                &placer->needs[g_array_index(placer->by_role[role], struct ts_keyed, i).index];
            if (need->mark == SIZE_MAX && (!shared || !choose(placer, need, false).place))
                take(placer, need, choose(placer, need, shared));
        }
    }
}

static void add_edits(const struct placer *placer, size_t index, GArray *edits)
{
    for (unsigned role = 0; role < TS_ROLE_COUNT; role++) {
        const char *text = placer->places[index].texts[role];
        g_auto(GStrv) lines = text ? g_strsplit(text, "\n", 0) : NULL;
        for (char **line = lines; line && *line; line++)
            (index % 2 ? ts_edit_after : ts_edit_before)(edits, &placer->map->assembly, index / 2,
                                                         *line);
    }
}

void ts_place_needs(const struct ts_source_map *map, GArray *needs, GArray *edits)
{
    size_t place_count = 2 * (size_t)map->assembly.statements->len;
    g_autofree struct place *places = g_new0(struct place, place_count);
    struct placer placer = {map, places, .needs = (void *)needs->data};
    for (uint32_t i = 0; i < map->marks->len; i++) {
        struct place *place = place_of(&placer, ts_mark(map, i));
        place->marks = place->marks ? place->marks : g_array_new(FALSE, FALSE, sizeof i);
        g_array_append_val(place->marks, i);
    }
    for (unsigned role = 0; role < TS_ROLE_COUNT; role++) {
        placer.by_role[role] = g_array_new(FALSE, FALSE, sizeof(struct ts_keyed));
        for (uint32_t i = 0; i < needs->len; i++)
            if (placer.needs[i].role == role)
                g_array_append_val(placer.by_role[role],
                                   ((struct ts_keyed){placer.needs[i].address, i}));
        ts_sort_array(placer.by_role[role]);
    }
    for (unsigned role = 0; role < TS_ROLE_COUNT; role++)
        place_role(&placer, role);
    for (size_t i = 0; i < place_count; i++) {
        add_edits(&placer, i, edits);
        g_clear_pointer(&places[i].marks, g_array_unref);
    }
    for (unsigned role = 0; role < TS_ROLE_COUNT; role++)
        g_array_unref(placer.by_role[role]);
}
