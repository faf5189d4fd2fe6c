#include "trace/qemu/plugin/exec.h"

#include "trace/qemu/plugin/guest.h"
#include "trace/qemu/plugin/writer.h"

#include <elf.h>
#include <fcntl.h>
#include <glib.h>
#include <unistd.h>

char *const *ts_emulator_arguments(void)
{
    static GPtrArray *words;
    if (!words) {
        char *text = NULL;
        size_t size = 0;
        words = g_ptr_array_new();
        g_file_get_contents("/proc/self/cmdline", &text, &size, NULL);
        for (size_t at = 0; at < size; at += strlen(text + at) + 1)
            g_ptr_array_add(words, text + at);
        g_ptr_array_add(words, NULL);
    }
    return words->len > TS_ARGUMENT_PATH + 1 && strrchr(words->pdata[TS_ARGUMENT_PLUGIN], '=')
               ? (char **)words->pdata
               : NULL;
}

static bool is_for_this_emulator(const char *path)
{
    uint8_t header[sizeof(Elf32_Ehdr)] = {0};
    int descriptor = access(path, X_OK) ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return false;
    bool is_elf = read(descriptor, header, sizeof header) == sizeof header &&
                  !memcmp(header, ELFMAG, SELFMAG);
    close(descriptor);
    bool big_endian = header[EI_DATA] == ELFDATA2MSB;
    uint64_t machine = ts_load(header + offsetof(Elf32_Ehdr, e_machine), 2, big_endian);
    return is_elf && ts_abi_for_elf(machine, header[EI_CLASS] == ELFCLASS64 ? 8 : 4, big_endian) ==
                         ts_guest_abi;
}

/* Adds the strings of a list that ends with NULL, and then NULL. */
static bool read_list(uint64_t list, GPtrArray *out)
{
    for (uint64_t address; list && (address = ts_guest_word(list));
         list += ts_guest_abi->word_size) {
        char *text = ts_guest_string(address);
        if (!text)
            return false;
        g_ptr_array_add(out, text);
    }
    g_ptr_array_add(out, NULL);
    return true;
}

void ts_follow_exec(uint64_t path, uint64_t arguments, uint64_t environment)
{
    char *const *own = ts_emulator_arguments();
    g_autofree char *given = ts_guest_string(path);
    const char *program =
        own && !g_strcmp0(given, "/proc/self/exe") ? own[TS_ARGUMENT_PATH] : given;
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) variables = g_ptr_array_new_with_free_func(g_free);
    if (!own || !program || !is_for_this_emulator(program) || !read_list(arguments, words) ||
        !read_list(environment, variables))
        return;
    int channel = open(ts_shared->path, O_RDWR);
    if (channel < 0)
        return;
    const char *plugin = own[TS_ARGUMENT_PLUGIN];
    g_autofree char *option =
        g_strdup_printf("%.*s=%d", (int)(strrchr(plugin, '=') - plugin), plugin, channel);
    g_autofree const char **command = g_new0(const char *, TS_ARGUMENT_PATH + 1 + words->len);
    memcpy(command, own, TS_ARGUMENT_PATH * sizeof *own);
    memcpy(command + TS_ARGUMENT_PATH, words->pdata, words->len * sizeof *own);
    command[TS_ARGUMENT_PLUGIN] = option;
    command[TS_ARGUMENT_NAME] = words->pdata[0] ?: "";
    command[TS_ARGUMENT_PATH] = program;
    ts_writer_submit(); /* The reader must have this program's events before the next one's. */
    __atomic_fetch_add(&ts_shared->followed_execs, 1, __ATOMIC_RELAXED);
    execve("/proc/self/exe", (char **)command, (char **)variables->pdata);
    __atomic_fetch_sub(&ts_shared->followed_execs, 1, __ATOMIC_RELAXED);
    close(channel);
}
