/* extents FILE [--hide-symbols] [--hide-tables] [--ask]: prints each part of each function as
 * "START END ENTRY CERTAIN STUB MODE". With --ask it looks up only the addresses on standard input,
 * as a profiler would, and adds the microseconds that each took. */
#include "base/reserve.h"
#include "core/functions/extents.h"
#include "symbols/binary.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void print(const struct ts_function *function)
{
    printf("%" PRIx64 " %" PRIx64 " %" PRIx64 " %d %d %d", function->part.start, function->part.end,
           function->entry.address, function->certain, function->stub, function->entry.mode);
}

static void ask(struct ts_code *code)
{
    char line[64];
    while (fgets(line, sizeof line, stdin)) {
        struct ts_function function;
        clock_t start = clock();
        if (!ts_function_at(code, strtoull(line, NULL, 16), &function))
            function = (struct ts_function){0};
        print(&function);
        printf(" %ld\n", (long)(clock() - start));
    }
}

int main(int count, char **arguments)
{
    const char *const *words = (const char *const *)arguments;
    struct ts_binary_options options = {.hide_symbols = g_strv_contains(words, "--hide-symbols"),
                                        .hide_tables = g_strv_contains(words, "--hide-tables"),
                                        .no_debug_files = true};
    g_autoptr(GError) error = NULL;
    g_autoptr(ts_binary) binary = count > 1 ? ts_binary_open(arguments[1], &options, &error) : NULL;
    if (!binary) {
        ts_warn("%s", error ? error->message : "name a file");
        return EXIT_FAILURE;
    }
    struct ts_arenas arenas;
    struct ts_code code;
    struct ts_function function;
    ts_arenas_init(&arenas);
    ts_code_init(&code, &binary->image, &arenas.cache, &arenas.scratch);
    if (g_strv_contains(words, "--ask"))
        ask(&code);
    else
        for (uint64_t cursor = 0; ts_function_next(&code, &cursor, &function); putchar('\n'))
            print(&function);
    ts_arenas_deinit(&arenas);
    return EXIT_SUCCESS;
}
