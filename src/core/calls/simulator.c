#include "core/calls/simulator.h"

static uint32_t lines_of(struct ts_cache_shape shape)
{
    return shape.size / shape.line;
}

size_t ts_simulator_size(const struct ts_cache_shapes *shapes)
{
    size_t words =
        TS_WAY_WORDS * ((size_t)lines_of(shapes->i1) + lines_of(shapes->d1)) + lines_of(shapes->ll);
    return sizeof(struct ts_simulator) + words * sizeof(uint64_t);
}

uint32_t ts_longest_access(const struct ts_cache_shapes *shapes)
{
    uint32_t line = shapes->i1.line < shapes->d1.line ? shapes->i1.line : shapes->d1.line;
    return line < shapes->ll.line ? line : shapes->ll.line;
}

static struct ts_cache cache_of(struct ts_cache_shape shape, uint32_t first_word)
{
    return (struct ts_cache){lines_of(shape) / shape.ways - 1, shape.ways,
                             (uint32_t)__builtin_ctz(shape.line), first_word};
}

void ts_simulator_init(struct ts_simulator *simulator, const struct ts_cache_shapes *shapes)
{
    uint32_t i1_words = TS_WAY_WORDS * lines_of(shapes->i1),
             d1_words = TS_WAY_WORDS * lines_of(shapes->d1);
    simulator->longest_access = ts_longest_access(shapes);
    simulator->i1.cache = cache_of(shapes->i1, 0);
    simulator->d1.cache = cache_of(shapes->d1, i1_words);
    simulator->ll = cache_of(shapes->ll, i1_words + d1_words);
}

/* How many iterations after this one touch only the line that it does. */
static uint64_t repeats_in_line(uint64_t address, int step, uint32_t line)
{
    uint32_t size = step < 0 ? -step : step, offset = address & (line - 1);
    if (offset + size > line)
        return 0;
    return (step < 0 ? offset : line - size - offset) / size;
}

/* An iteration that only hit leaves the cache as the like of it would, so those are skipped. */
void ts_simulate_string(struct ts_simulator *simulator, struct ts_counters *counters,
                        const struct ts_string_access *accesses, unsigned count, int step,
                        uint64_t iterations, uint64_t time)
{
    uint32_t line = UINT32_C(1) << simulator->d1.cache.line_bits;
    for (uint64_t done = 0, skipped; done < iterations; done += 1 + skipped) {
        skipped = iterations;
        for (unsigned i = 0; i < count; i++) {
            uint64_t address = accesses[i].address + done * (uint64_t)step;
            unsigned levels = ts_simulate_access(simulator, false, address, step < 0 ? -step : step,
                                                 time + 2 * done + i + 1);
            ts_count_misses(counters, accesses[i].cell, accesses[i].kind, levels);
            uint64_t repeats = levels ? 0 : repeats_in_line(address, step, line);
            skipped = repeats < skipped ? repeats : skipped;
        }
    }
}

unsigned ts_simulate_loop(struct ts_simulator *simulator, uint64_t address, uint64_t times)
{
    enum { SETTLED = 7 + 3 }; /* The history is full, and then its counter is. */
    unsigned misses = 0;
    for (unsigned i = 0; i < times && i < SETTLED; i++)
        misses += ts_simulate_branch(simulator, address, true);
    return misses;
}
