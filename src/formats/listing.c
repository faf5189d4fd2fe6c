#include "formats/listing.h"

#include "base/parallel.h"
#include "base/reserve.h"
#include "profile/short_names.h"
#include "symbols/disassemble.h"
#include "symbols/names.h"

struct module_code {
    const struct ts_binary *binary;
    struct ts_code code;
    GPtrArray *listings; /* By address. NULL until the module is first asked for. */
    char *problem;
};

struct ts_listings {
    const struct ts_profile *profile;
    struct module_code *modules;
    struct ts_arenas arenas;
};

bool ts_can_be_listed(const struct ts_location *location)
{
    return location->address && location->module != TS_NONE && location->kind == TS_LOCATION_NATIVE;
}

static void clear_listed(void *listed)
{
    g_free(((struct ts_listed *)listed)->text);
}

static void destroy_listing(void *data)
{
    struct ts_listing *listing = data;
    g_array_unref(listing->instructions);
    g_free(listing);
}

static struct module_code *open_module(struct ts_listings *all, struct ts_sources *sources,
                                       uint32_t index)
{
    struct module_code *module = &all->modules[index];
    if (module->listings)
        return module;
    const char *why = NULL;
    module->listings = g_ptr_array_new_with_free_func(destroy_listing);
    module->binary = ts_sources_binary(sources, index, &why);
    module->problem = g_strdup(why);
    if (module->binary)
        ts_code_init(&module->code, &module->binary->image, &all->arenas.cache,
                     &all->arenas.scratch);
    return module;
}

static struct ts_listing *listing_number(const struct module_code *module, unsigned number)
{
    return module->listings && number < module->listings->len ? module->listings->pdata[number]
                                                              : NULL;
}

/* The number of the first listing that ends after `address`. */
static unsigned first_after(const struct module_code *module, uint64_t address)
{
    unsigned low = 0, high = module->listings ? module->listings->len : 0;
    while (low < high) {
        unsigned middle = low + (high - low) / 2;
        if (listing_number(module, middle)->range.end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Adds an empty listing for the code at `address`, if it needs one and has no more than `*room`
 * bytes. */
static void add_listing(struct module_code *module, uint32_t index, uint64_t address,
                        uint64_t *room)
{
    unsigned number = first_after(module, address);
    const struct ts_listing *next = listing_number(module, number);
    const struct ts_listing *last = listing_number(module, number - 1);
    struct ts_function function;
    if (!module->binary || (next && next->range.start <= address) ||
        !ts_function_at(&module->code, address, &function))
        return;
    struct ts_range range = {MAX(function.part.start, last ? last->range.end : 0),
                             MIN(function.part.end, next ? next->range.start : UINT64_MAX)};
    if (!ts_range_holds(range, address) || range.end - range.start > *room)
        return;
    *room -= range.end - range.start;
    struct ts_listing listing = {index, range, function.entry.mode & TS_MODE_POINTER_BIT,
                                 g_array_new(FALSE, FALSE, sizeof(struct ts_listed))};
    g_array_set_clear_func(listing.instructions, clear_listed);
    g_ptr_array_insert(module->listings, (int)number, g_memdup2(&listing, sizeof listing));
}

/* objdump gives the text, and our own decoder where the instruction goes. */
static void add_instruction(struct module_code *module, struct ts_listing *listing,
                            const struct ts_instruction_text *line, uint64_t end)
{
    struct ts_listed listed = {.address = line->address, .end = MIN(end, listing->range.end)};
    struct ts_instruction decoded;
    if (!ts_image_decode(&module->binary->image, (struct ts_place){line->address, listing->mode},
                         &decoded))
        decoded.transfer = TS_TRANSFER_NONE;
    bool jumps = decoded.transfer == TS_TRANSFER_JUMP;
    listed.target = jumps ? decoded.destination : 0;
    g_autofree char *named = NULL;
    bool calls = decoded.transfer == TS_TRANSFER_CALL;
    if ((jumps || calls) && (!ts_range_holds(listing->range, decoded.destination) ||
                             (calls && decoded.destination == listing->range.start))) {
        g_autofree char *name = ts_name_at(module->binary, &module->code, decoded.destination).text;
        g_autofree char *brief = ts_brief_name(name);
        named = g_strdup_printf("%s <%s>", line->text, brief);
    }
    listed.text = ts_printable(named ? named : line->text);
    g_array_append_val(listing->instructions, listed);
}

/* Ranges of one module and mode, for one run of objdump. */
struct objdump_run {
    struct module_code *module;
    uint16_t mode;
    GArray *ranges;
    uint64_t bytes;
    GError *error;
};

static void add_runs(GArray *runs, struct module_code *module, uint16_t mode, uint64_t usual_bytes)
{
    struct objdump_run *run = NULL;
    for (unsigned i = 0; listing_number(module, i) && !module->problem; i++) {
        const struct ts_listing *listing = listing_number(module, i);
        uint64_t bytes = listing->range.end - listing->range.start;
        if (listing->mode != mode)
            continue;
        if (!run || run->bytes + bytes / 2 > usual_bytes) {
            struct objdump_run next = {module, mode,
                                       .ranges = g_array_new(FALSE, FALSE, sizeof listing->range)};
            g_array_append_val(runs, next);
            run = &g_array_index(runs, struct objdump_run, runs->len - 1);
        }
        g_array_append_val(run->ranges, listing->range);
        run->bytes += bytes;
    }
}

static void *disassemble(void *runs, void *state G_GNUC_UNUSED, size_t index)
{
    struct objdump_run *run = &g_array_index((GArray *)runs, struct objdump_run, index);
    return ts_disassemble_ranges(&run->module->binary->image, run->mode,
                                 (const struct ts_range *)run->ranges->data, run->ranges->len,
                                 &run->error);
}

static void take_lines(void *runs, size_t index, void *result)
{
    struct objdump_run *run = &g_array_index((GArray *)runs, struct objdump_run, index);
    struct module_code *module = run->module;
    g_autoptr(GArray) lines = result;
    if (run->error && !module->problem)
        module->problem = g_strdup(run->error->message);
    for (unsigned i = 0; lines && i < lines->len; i++) {
        const struct ts_instruction_text *line =
            &g_array_index(lines, struct ts_instruction_text, i);
        struct ts_listing *listing = listing_number(module, first_after(module, line->address));
        if (listing)
            add_instruction(module, listing, line,
                            i + 1 < lines->len ? line[1].address : UINT64_MAX);
    }
    g_clear_error(&run->error);
    g_array_unref(run->ranges);
}

/* Starting objdump takes as long as listing a few KiB. */
static void fill_listings(struct ts_listings *all, uint64_t bytes)
{
    enum { SMALLEST_RUN = 4 << 10 };
    unsigned threads = ts_analysis_threads(SIZE_MAX);
    g_autoptr(GArray) runs = g_array_new(FALSE, FALSE, sizeof(struct objdump_run));
    for (uint32_t i = 0; i < all->profile->modules.count; i++)
        for (unsigned mode = 0; mode <= TS_MODE_POINTER_BIT; mode++)
            add_runs(runs, &all->modules[i], mode, MAX(bytes / threads, SMALLEST_RUN));
    ts_run_jobs(
        &(struct ts_jobs){runs, runs->len, 1, threads, .run = disassemble, .take = take_lines});
}

struct ts_listings *ts_listings_create(const struct ts_profile *profile, struct ts_sources *sources,
                                       const GArray *locations, uint64_t max_bytes)
{
    enum { SMALLEST_FUNCTION = 64 };
    struct ts_listings *all = g_new(struct ts_listings, 1);
    *all = (struct ts_listings){profile,
                                .modules = g_new0(struct module_code, profile->modules.count)};
    ts_arenas_init(&all->arenas);
    uint64_t room = max_bytes;
    for (unsigned i = 0; i < locations->len && room >= SMALLEST_FUNCTION; i++) {
        const struct ts_location *location =
            &profile->locations.items[g_array_index(locations, uint32_t, i)];
        if (ts_can_be_listed(location))
            add_listing(open_module(all, sources, location->module), location->module,
                        location->address, &room);
    }
    fill_listings(all, max_bytes - room);
    return all;
}

void ts_listings_destroy(struct ts_listings *listings)
{
    for (uint32_t i = 0; i < listings->profile->modules.count; i++) {
        g_clear_pointer(&listings->modules[i].listings, g_ptr_array_unref);
        g_free(listings->modules[i].problem);
    }
    g_free(listings->modules);
    ts_arenas_deinit(&listings->arenas);
    g_free(listings);
}

const struct ts_listing *ts_listing_at(const struct ts_listings *listings, uint32_t location)
{
    const struct ts_location *place = &listings->profile->locations.items[location];
    if (!ts_can_be_listed(place))
        return NULL;
    const struct module_code *module = &listings->modules[place->module];
    const struct ts_listing *listing = listing_number(module, first_after(module, place->address));
    return listing && listing->range.start <= place->address && listing->instructions->len ? listing
                                                                                           : NULL;
}

const char *ts_listing_problem(const struct ts_listings *listings, uint32_t module)
{
    return module == TS_NONE ? NULL : listings->modules[module].problem;
}
