#include "profile/advice.h"

#include "profile/graph.h"

static const char unnamed_jit[] = "[jit]";

static const struct jit_runtime {
    const char *program, *library; /* How the name of its process, or of a module, starts. */
    const char *remedy;
} jit_runtimes[] = {
    {"node", "libnode", "Run node --perf-basic-prof --interpreted-frames-native-stack."},
    {"deno", "deno", "Run deno run --v8-flags=--perf-basic-prof."},
    {"chrom", "chrome", "Run it with --no-sandbox --js-flags=--perf-basic-prof."},
    {"java", "libjvm",
     "Run java -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit, or type "
     "\"jcmd PID Compiler.perfmap\" while it runs."},
    {"dotnet", "libcoreclr", "Run it with DOTNET_PerfMapEnabled=1 DOTNET_EnableWriteXorExecute=0."},
    {"mono", "libmono", "Run mono --jitmap."},
    {"luajit", "libluajit", "Build LuaJIT with make XCFLAGS=-DLUAJIT_USE_PERFTOOLS."},
    {"ruby", "libruby", "Run ruby --yjit-perf (3.3 or later)."},
    {"php", "opcache", "Run php -d opcache.jit_debug=0x10."},
    {"beam", "beam", "Run erl +JPperf true."},
    {"julia", "libjulia", "Run it with ENABLE_JITPROFILING=1."},
    {"wasmtime", "libwasmtime", "Run wasmtime --profile=perfmap."},
    {"qemu", "qemu", "Run QEMU with -perfmap (8.0 or later)."},
    {"postgres", "llvmjit", "Start PostgreSQL with -c jit_profiling_support=on."},
};

static const struct interpreter {
    const char *language;
    const char *loop;   /* The function that runs its code. */
    const char *frames; /* How its own functions' names start when they are shown, or NULL. */
    const char *remedy;
} interpreters[] = {
    {"Python", "_PyEval_EvalFrameDefault", "py::",
     "Run python3 -X perf (3.12 or later), or type \"py-spy record -f raw -o py.folded -- "
     "COMMAND\" "
     "and report on that file."},
    {"JavaScript", "Builtins_InterpreterEntryTrampoline", NULL,
     "Run node --perf-basic-prof --interpreted-frames-native-stack."},
    {"Ruby", "rb_vm_exec", "[JIT]",
     "Type \"rbspy record --format collapsed --file rb.folded -- COMMAND\" and report on that "
     "file."},
    {"Perl", "Perl_runops_standard", NULL, "\"perl -d:NYTProf SCRIPT\" profiles those."},
    {"PHP", "execute_ex", NULL,
     "Run php -d xdebug.mode=profile, and report on the file that it writes."},
    {"Lua", "luaV_execute", NULL, "\"luajit -jp SCRIPT\" profiles those."},
};

enum { INTERPRETERS = G_N_ELEMENTS(interpreters), JIT = INTERPRETERS };

/* By function, a bit for each interpreter whose loop it is, and the bit JIT. NULL if none has any.
 */
static uint8_t *mark_functions(const struct ts_profile *profile)
{
    G_STATIC_ASSERT(JIT < 8);
    g_autofree uint8_t *marks = g_new0(uint8_t, profile->functions.count + 1);
    unsigned found = 0, shown = 0;
    for (uint32_t i = 0; i < profile->functions.count; i++) {
        const char *name = profile->functions.items[i].name;
        marks[i] = g_str_equal(name, unnamed_jit) << JIT;
        for (unsigned k = 0; k < INTERPRETERS; k++) {
            marks[i] |= g_str_equal(name, interpreters[k].loop) << k;
            shown |= (interpreters[k].frames && g_str_has_prefix(name, interpreters[k].frames))
                     << k;
        }
        found |= marks[i];
    }
    for (uint32_t i = 0; shown && i < profile->functions.count; i++)
        marks[i] &= ~shown;
    return found & ~shown ? g_steal_pointer(&marks) : NULL;
}

static const char *jit_remedy(const struct ts_profile *profile, const char *program)
{
    for (size_t i = 0; i < G_N_ELEMENTS(jit_runtimes); i++)
        if (g_str_has_prefix(program, jit_runtimes[i].program))
            return jit_runtimes[i].remedy;
    for (size_t i = 0; i < G_N_ELEMENTS(jit_runtimes); i++)
        for (uint32_t m = 0; m < profile->modules.count; m++)
            if (g_str_has_prefix(profile->modules.items[m].name, jit_runtimes[i].library))
                return jit_runtimes[i].remedy;
    return "Have its runtime write /tmp/perf-PID.map, with lines of START SIZE NAME.";
}

void ts_advise_on_runtimes(const struct ts_profile *profile, GPtrArray *sentences)
{
    static const double notable_jit = 1, notable_interpreter = 10;
    g_autofree uint8_t *marks = mark_functions(profile);
    if (!marks)
        return;
    g_autofree uint8_t *found = g_new0(uint8_t, profile->nodes.count + 1);
    g_autofree uint32_t *threads = ts_node_threads(profile);
    g_autofree uint64_t *jit_by_thread = g_new0(uint64_t, profile->threads->len + 1);
    uint64_t weights[JIT + 1] = {0}, total = ts_profile_total(profile);
    uint32_t most = 0;
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        const struct ts_node *node = &profile->nodes.items[i];
        if (node->parent != TS_NONE)
            found[i] = found[node->parent] | marks[ts_location_function(profile, node->location)];
        uint64_t weight = ts_column_at(&ts_shown_metric(profile)->weights, i);
        for (unsigned k = 0; weight && k <= JIT; k++)
            weights[k] += found[i] >> k & 1 ? weight : 0;
        if (found[i] >> JIT && (jit_by_thread[threads[i]] += weight) > jit_by_thread[most])
            most = threads[i];
    }
    double percent = ts_percent(weights[JIT], total);
    if (percent >= notable_jit)
        g_ptr_array_add(
            sentences,
            g_strdup_printf("%.0f%% of the stacks hold JIT code that has no name. %s", percent,
                            jit_remedy(profile, ts_profile_thread(profile, most)->process_name)));
    for (unsigned k = 0; k < INTERPRETERS; k++)
        if ((percent = ts_percent(weights[k], total)) >= notable_interpreter)
            g_ptr_array_add(
                sentences,
                g_strdup_printf("%.0f%% of the stacks show the %s interpreter, and not the "
                                "functions that it runs. %s",
                                percent, interpreters[k].language, interpreters[k].remedy));
}
