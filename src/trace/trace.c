#include "trace/trace.h"

#include "base/mapped_file.h"
#include "core/image/elf.h"
#include "trace/caches.h"
#include "trace/qemu/engine.h"
#include "trace/x86/supervise.h"

static const char *const cost_names[TS_COST_KINDS] = {
    "Ir", "Dr", "Dw", "I1mr", "D1mr", "D1mw", "ILmr", "DLmr", "DLmw", "Bc", "Bcm", "Bi", "Bim"};

/* Sets request->abi from the program's ELF header. */
static ts_trace_engine *choose_engine(struct ts_trace_request *request, GError **error)
{
    /* What we cannot read as ELF, the kernel may still run: a script, or an execute-only file. */
    g_autoptr(GBytes) bytes = ts_map_file(request->path, NULL);
    struct ts_elf elf;
    request->abi = ts_abi_native();
    if (bytes && ts_elf_open(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), &elf))
        request->abi = ts_abi_for_elf(elf.machine, elf.word_size, elf.big_endian);
    if (!request->abi || !request->abi->qemu) {
        (void)ts_fail(error,
                      "%s is for an instruction set that cannot be traced; "
                      "x86, ARM, AArch64, PowerPC and 64-bit RISC-V can",
                      request->path);
        return NULL;
    }
#ifdef __x86_64__
    if (request->abi == ts_abi_native() && !request->qemu)
        return ts_trace_x86;
#endif
    return ts_trace_qemu;
}

static bool size_counts(const struct ts_trace_options *options, struct ts_trace_request *request,
                        GError **error)
{
    request->caches = ts_default_caches(request->abi == ts_abi_native());
    request->layout = ts_trace_layout(request->simulates_caches || request->simulates_branches,
                                      options->max_contexts, options->max_depth);
    if (ts_counters_size(&request->layout) > INT32_MAX)
        return ts_fail(error, "trace: with a simulation, --max-contexts can be at most 8000000");
    return ts_parse_cache("I1", options->i1, &request->caches.i1, error) &&
           ts_parse_cache("D1", options->d1, &request->caches.d1, error) &&
           ts_parse_cache("LL", options->ll, &request->caches.ll, error);
}

/* A profile with no counts yet. `kinds` gets the cost of each of its metrics. */
static struct ts_profile *describe_run(const struct ts_trace_request *request, uint8_t *kinds)
{
    struct ts_profile *profile = ts_profile_create();
    g_autofree char *command = g_strjoinv(" ", request->arguments);
    g_autofree char *caches = ts_describe_caches(&request->caches);
    profile->run.command = ts_profile_string(profile, command);
    profile->run.architecture = ts_profile_string(profile, request->abi->name);
    profile->run.repeats_counted = true;
    if (request->simulates_caches)
        profile->run.descriptions = ts_profile_string(profile, caches);
    for (unsigned kind = 0; kind < TS_COST_KINDS; kind++)
        if (!kind || (kind < TS_COST_BC ? request->simulates_caches : request->simulates_branches))
            kinds[ts_profile_metric(profile, cost_names[kind], NULL, 0)] = kind;
    return profile;
}

/* A count of nothing would pass any gate. */
static void check_patterns(const struct ts_trace_request *request)
{
    for (unsigned option = 0; option < TS_PATTERN_OPTIONS; option++) {
        const char *unmatched = ts_resolver_unmatched(request->resolver, option);
        GError *error = NULL;
        if (unmatched && !ts_fail(&error,
                                  "no function that ran matches --%s=%s; it may be inlined or "
                                  "stripped, and \"truestack functions\" lists the names",
                                  ts_pattern_option_names[option], unmatched))
            ts_outputs_fail(request->outputs, error);
    }
}

bool ts_trace(const struct ts_trace_options *options, struct ts_trace_outcome *outcome,
              GError **error)
{
    struct ts_trace_request request = options->request;
    g_autofree char *path = ts_find_program(request.arguments[0], &outcome->failure, error);
    request.path = path;
    ts_trace_engine *engine = path ? choose_engine(&request, error) : NULL;
    if (!engine || !size_counts(options, &request, error))
        return false;

    uint8_t kinds[TS_COST_KINDS];
    g_autoptr(ts_resolver) resolver = ts_resolver_create(options->patterns, request.sysroot);
    g_autoptr(ts_trace_outputs) outputs =
        ts_outputs_create(&options->outputs, describe_run(&request, kinds), kinds, error);
    request.resolver = resolver;
    request.outputs = outputs;
    if (!outputs || !engine(&request, outcome, error))
        return false;
    check_patterns(&request);
    ts_resolver_forget(resolver); /* Naming needs the most memory, and has its own analysis. */
    return ts_outputs_finish(outputs, error);
}
