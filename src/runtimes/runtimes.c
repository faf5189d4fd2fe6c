#include "runtimes/runtimes.h"

const struct ts_runtime *const ts_runtimes[TS_RUNTIME_COUNT] = {&ts_go, &ts_v8, &ts_hotspot,
                                                                &ts_luajit};

bool ts_runtimes_open_tables(const struct ts_runtime_file *file, GArray *symbols,
                             struct ts_runtime_tables *out)
{
    for (unsigned i = 0; i < TS_RUNTIME_COUNT; i++)
        if (ts_runtimes[i]->open_tables && ts_runtimes[i]->open_tables(file, symbols, out))
            return true;
    return false;
}

bool ts_runtimes_may_be_in(const char *path)
{
    for (unsigned i = 0; i < TS_RUNTIME_COUNT; i++)
        for (unsigned j = 0; j < TS_COUNT(ts_runtimes[i]->libraries); j++)
            if (ts_runtimes[i]->libraries[j] && strstr(path, ts_runtimes[i]->libraries[j]))
                return true;
    return false;
}

void ts_runtime_frames_init(struct ts_runtime_frames *frames, const struct ts_program_view *view)
{
    ts_generated_code_init(&frames->code, view);
    for (unsigned i = 0; i < TS_RUNTIME_COUNT; i++)
        frames->states[i] = ts_runtimes[i]->create_state ? ts_runtimes[i]->create_state() : NULL;
}

void ts_runtime_frames_deinit(struct ts_runtime_frames *frames)
{
    for (unsigned i = 0; i < TS_RUNTIME_COUNT; i++)
        if (frames->states[i])
            ts_runtimes[i]->destroy_state(frames->states[i]);
    ts_generated_code_deinit(&frames->code);
}

void ts_runtime_frames_advise(struct ts_runtime_frames *frames, const struct ts_runtime *runtime,
                              struct ts_unwinder *unwinder)
{
    bool generated = unwinder->module->jit;
    const struct ts_rule *rule = NULL;
    for (unsigned i = 0; i < TS_RUNTIME_COUNT && !rule && (generated || unwinder->site); i++) {
        const struct ts_runtime *asked = ts_runtimes[i];
        __auto_type ask = generated ? asked->generated_rule : asked->native_rule;
        if (ask && (runtime ? asked == runtime : !asked->export))
            rule = ask(frames->states[i], &frames->code, unwinder);
    }
    if (!rule && generated)
        rule = ts_generated_code_rule(&frames->code, unwinder, NULL)
                   ?: ts_generated_code_frame_record(&frames->code);
    if (rule) {
        frames->replaced = unwinder->site;
        frames->site = (struct ts_site){.rule = rule, .follows_call = true};
        unwinder->site = &frames->site;
    }
}
