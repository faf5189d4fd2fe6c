#include "firmware/source.h"

#include "firmware/freertos.h"
#include "firmware/unwind.h"
#include "profile/profile.h"

#include <string.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { PID = 1, NS_PER_US = 1000, NS_PER_SECOND = 1000000000 };

struct stub_source {
    struct ts_source source;
    struct ts_remote_options options;
    struct ts_firmware *firmware;
    struct ts_remote *remote; /* While it is started. */
    struct ts_freertos rtos;
    struct ts_firmware_stack stack;
    GHashTable *threads; /* The id for each "ADDRESS NAME" of a task. */
    GRand *random;
    int timer;
    uint64_t period, resumed, ran, halted, count;
    const char *ending; /* Why it ended by itself, or NULL. */
    GError *failure;
};

static uint64_t now(void)
{
    return (uint64_t)g_get_monotonic_time() * NS_PER_US;
}

/* The time until the next sample varies, so that samples do not keep step with the target's tick.
 */
static bool resume(struct stub_source *self)
{
    uint64_t delay =
        1 + (uint64_t)((double)self->period * g_rand_double_range(self->random, 0.5, 1.5));
    struct itimerspec when = {
        .it_value = {(time_t)(delay / NS_PER_SECOND), (long)(delay % NS_PER_SECOND)}};
    bool resumed = ts_remote_resume(self->remote);
    self->resumed = now();
    timerfd_settime(self->timer, 0, &when, NULL);
    return resumed;
}

/* A control block may be used again, by a task of another name. */
static int running_thread(struct stub_source *self)
{
    struct ts_freertos_task task;
    uint32_t address = ts_freertos_running(&self->rtos, &self->remote->target);
    if (!address || !ts_freertos_read_task(&self->rtos, &self->remote->target, address, &task))
        return PID;
    g_autofree char *key = g_strdup_printf("%x %s", address, task.name);
    int tid = GPOINTER_TO_INT(g_hash_table_lookup(self->threads, key));
    if (!tid && g_hash_table_size(self->threads) < TS_MAX_TASKS) {
        tid = PID + 1 + (int)g_hash_table_size(self->threads);
        g_hash_table_insert(self->threads, g_steal_pointer(&key), GINT_TO_POINTER(tid));
        ts_samples_name_thread(self->source.samples, PID, tid, task.name);
    }
    return tid ?: PID;
}

static void submit(struct stub_source *self, int tid, uint64_t time, uint64_t amount)
{
    const GArray *frames = self->stack.frames;
    size_t size = frames->len * sizeof(struct ts_frame);
    struct ts_sample *sample = ts_unwinders_new_sample(self->source.unwinders, PID, tid, size);
    sample->time = time;
    sample->amount = amount;
    sample->payload = TS_PAYLOAD_FRAMES;
    sample->abi = self->firmware->abi;
    sample->frames = memcpy(ts_sample_room(sample), frames->data, size);
    sample->frame_count = frames->len;
    sample->frames_end = self->stack.end;
    ts_unwinders_submit(self->source.unwinders, sample);
    self->ran += amount;
    self->count++;
}

static bool drain(struct ts_source *source)
{
    struct stub_source *self = (struct stub_source *)source;
    uint64_t expiries;
    if (!self->remote || self->ending || read(self->timer, &expiries, sizeof expiries) <= 0)
        return self->remote && !self->ending;
    uint64_t time = now(), amount = time - self->resumed;
    enum ts_halt halt = ts_remote_halt(self->remote);
    if (halt != TS_HALTED) {
        self->remote->leave_running &= halt == TS_HALT_FAILED;
        self->ending = halt == TS_HALTED_ITSELF ? "The target stopped at a breakpoint."
                       : halt == TS_HALT_EXITED ? "The target exited."
                                                : "The stub failed.";
        return false;
    }
    ts_firmware_unwind(self->firmware, &self->remote->target, &self->stack);
    int tid = running_thread(self);
    if (!resume(self)) {
        self->ending = "The stub failed.";
        return false;
    }
    self->halted += self->resumed - time;
    submit(self, tid, time, amount);
    return true;
}

static bool start(struct ts_source *source, GError **error)
{
    struct stub_source *self = (struct stub_source *)source;
    const struct ts_image *image = self->firmware->code.image;
    self->remote = ts_remote_open(&self->options, image, error);
    if (!self->remote ||
        !ts_check_target_runs(&self->remote->target, image, self->firmware->binary->path, error))
        return false;
    return resume(self) || ts_remote_close(g_steal_pointer(&self->remote), error);
}

static int descriptor(const struct ts_source *source)
{
    return ((const struct stub_source *)source)->timer;
}

static void stop(struct ts_source *source)
{
    struct stub_source *self = (struct stub_source *)source;
    if (self->remote)
        ts_remote_close(g_steal_pointer(&self->remote), &self->failure);
}

static void describe(struct ts_source *source, struct ts_profile *profile)
{
    const struct stub_source *self = (struct stub_source *)source;
    profile->run.architecture = ts_profile_string(profile, self->firmware->abi->name);
    profile->run.capture = ts_profile_string(profile, "halts through a gdb stub");
    if (self->failure)
        profile->run.partial = ts_profile_string(profile, self->failure->message);
    else if (self->ending)
        ts_profile_note(profile, "%s", self->ending);
    if (self->count)
        ts_profile_note(profile,
                        "Each sample halted the target for %.1f ms, which is %.0f%% of the time; a "
                        "lower -F halts it less.",
                        (double)self->halted / (double)self->count / 1e6,
                        100.0 * (double)self->halted / (double)(self->halted + self->ran));
}

static void destroy(struct ts_source *source)
{
    struct stub_source *self = (struct stub_source *)source;
    stop(source);
    close(self->timer);
    ts_firmware_stack_deinit(&self->stack);
    ts_firmware_destroy(self->firmware);
    g_hash_table_unref(self->threads);
    g_rand_free(self->random);
    g_clear_error(&self->failure);
    g_free(self);
}

struct ts_source *ts_stub_source_create(struct ts_samples *samples, struct ts_unwinders *unwinders,
                                        const struct ts_remote_options *options,
                                        const char *executable, unsigned frequency, GError **error)
{
    static const struct ts_source_type type = {.name = "stub",
                                               .start = start,
                                               .descriptor = descriptor,
                                               .drain = drain,
                                               .stop = stop,
                                               .describe = describe,
                                               .destroy = destroy};
    g_autoptr(ts_firmware) firmware = ts_firmware_open(executable, NULL, error);
    struct ts_binary *for_names = firmware ? ts_binary_open(executable, NULL, error) : NULL;
    if (!for_names)
        return NULL;
    ts_samples_name_thread(samples, PID, PID, for_names->name);
    ts_samples_add_file(samples, PID, for_names);
    struct stub_source *self = g_new(struct stub_source, 1);
    *self = (struct stub_source){
        .source = {&type, samples, unwinders},
        .options = *options,
        .firmware = g_steal_pointer(&firmware),
        .threads = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .random = g_rand_new(),
        .timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
        .period = NS_PER_SECOND / frequency};
    ts_freertos_init(&self->rtos, self->firmware);
    ts_firmware_stack_init(&self->stack);
    return &self->source;
}

bool ts_stub_source_check(struct ts_source *source, GError **error)
{
    const struct stub_source *self = (struct stub_source *)source;
    return !self->failure || ts_fail(error, "%s", self->failure->message);
}
