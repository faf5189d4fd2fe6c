#include "trace/caches.h"

#include <unistd.h>

enum { SHORTEST_LINE = 16, LONGEST_LINE = 4096, MOST_WAYS = 4096, MOST_LINES = 1 << 25 };

static bool is_power_of_two(uint64_t value)
{
    return value && !(value & (value - 1));
}

/* What is wrong with it, or NULL. */
static const char *fault_of(struct ts_cache_shape shape, bool is_last_level)
{
    if (!is_power_of_two(shape.line) || shape.line < SHORTEST_LINE || shape.line > LONGEST_LINE)
        return "the line must be a power of two from 16 to 4096 bytes";
    if (!shape.ways || shape.ways > MOST_WAYS)
        return "there must be from 1 to 4096 ways";
    uint32_t sets = shape.size / shape.line / shape.ways;
    if (!is_power_of_two(sets) || sets * shape.line * shape.ways != shape.size)
        return "the number of sets, SIZE / WAYS / LINE, must be a power of two";
    if (shape.size == shape.line)
        return "there must be more than one line";
    if (is_last_level)
        return shape.size / shape.line > MOST_LINES ? "there can be at most 2^25 lines" : NULL;
    return sets > TS_INDEX_SLOTS || shape.size / shape.line > MOST_LINES / 16
               ? "a first level can have at most 65536 sets and 2^21 lines"
               : NULL;
}

/* The names for its ways and its line follow the one for its size. A number of sets that is no
 * power of two is rounded down, and the ways make up for that. */
static void read_host_cache(int size_name, bool is_last_level, struct ts_cache_shape *shape)
{
    long size = sysconf(size_name), ways = sysconf(size_name + 1), line = sysconf(size_name + 2);
    ways = ways > 0 ? ways : is_last_level ? 1 : shape->ways;
    if (line <= 0 || size < ways * line || size > INT32_MAX)
        return;
    long sets = 1L << (g_bit_storage(size / ways / line) - 1);
    ways = (size / line + sets / 2) / sets;
    struct ts_cache_shape found = {sets * ways * line, ways, line};
    if (!fault_of(found, is_last_level))
        *shape = found;
}

struct ts_cache_shapes ts_default_caches(bool native)
{
    struct ts_cache_shapes shapes = {{32 << 10, 8, 64}, {32 << 10, 8, 64}, {1 << 20, 16, 64}};
    if (native) {
        read_host_cache(_SC_LEVEL1_ICACHE_SIZE, false, &shapes.i1);
        read_host_cache(_SC_LEVEL1_DCACHE_SIZE, false, &shapes.d1);
        read_host_cache(_SC_LEVEL2_CACHE_SIZE, true, &shapes.ll);
        read_host_cache(_SC_LEVEL3_CACHE_SIZE, true, &shapes.ll);
    }
    return shapes;
}

bool ts_parse_cache(const char *option, const char *text, struct ts_cache_shape *shape,
                    GError **error)
{
    if (!text)
        return true;
    g_auto(GStrv) words = g_strsplit(text, ",", 0);
    guint64 numbers[3];
    bool parsed = g_strv_length(words) == G_N_ELEMENTS(numbers);
    for (size_t i = 0; parsed && i < G_N_ELEMENTS(numbers); i++)
        parsed = g_ascii_string_to_unsigned(words[i], 10, 0, UINT32_MAX, &numbers[i], NULL);
    if (!parsed)
        return ts_fail(error, "trace: --%s takes SIZE,WAYS,LINE, as in --%s=32768,8,64, not \"%s\"",
                       option, option, text);
    *shape = (struct ts_cache_shape){numbers[0], numbers[1], numbers[2]};
    const char *fault = fault_of(*shape, g_str_equal(option, "LL"));
    return !fault || ts_fail(error, "trace: in --%s=%s, %s", option, text, fault);
}

static void describe(GString *text, const char *name, struct ts_cache_shape shape)
{
    g_string_append_printf(text, "%s cache: %u B, %u B, ", name, shape.size, shape.line);
    if (shape.ways == 1)
        g_string_append(text, "direct-mapped\n");
    else
        g_string_append_printf(text, "%u-way associative\n", shape.ways);
}

char *ts_describe_caches(const struct ts_cache_shapes *shapes)
{
    GString *text = g_string_new(NULL);
    describe(text, "I1", shapes->i1);
    describe(text, "D1", shapes->d1);
    describe(text, "LL", shapes->ll);
    return g_string_free(text, false);
}
