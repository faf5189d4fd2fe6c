#include "record/cpus.h"

#include <sys/sysinfo.h>

enum { MOST_CPUS = 8192 }; /* As in the kernel. */

static char *read_text(const char *folder, const char *name, const char *file)
{
    g_autofree char *path = g_build_filename(folder, name, file, NULL);
    char *text = NULL;
    g_file_get_contents(path, &text, NULL, NULL);
    return text;
}

/* Appends the CPUs of a list such as "0-3,8". */
static void add_cpus(GArray *cpus, const char *list)
{
    for (char *end; list && g_ascii_isdigit(*list); list = end + (*end == ',')) {
        unsigned long first = strtoul(list, &end, 10);
        unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
        for (unsigned long number = first; number <= last && number < MOST_CPUS; number++)
            g_array_append_vals(cpus, &(struct ts_cpu){.number = (int)number}, 1);
    }
}

static void set_pmu(struct ts_cpus *cpus, const char *list, uint32_t pmu)
{
    g_autoptr(GArray) cores = g_array_new(false, false, sizeof(struct ts_cpu));
    add_cpus(cores, list);
    for (guint i = 0; i < cores->len; i++)
        for (guint k = 0; k < cpus->online->len; k++)
            if (ts_cpu_at(cpus, k)->number == g_array_index(cores, struct ts_cpu, i).number)
                g_array_index(cpus->online, struct ts_cpu, k).pmu = pmu;
}

/* The counters of a kind of core list its CPUs. Intel's, cpu_core and cpu_atom, must be asked for
 * by their type. On Arm the kernel goes by the CPU of the event. */
static void find_kinds(struct ts_cpus *cpus, const char *sysfs)
{
    g_autofree char *devices = g_build_filename(sysfs, "bus/event_source/devices", NULL);
    g_autoptr(GDir) folder = g_dir_open(devices, 0, NULL);
    unsigned kinds = 0;
    for (const char *name; folder && (name = g_dir_read_name(folder));) {
        g_autofree char *list = read_text(devices, name, "cpus");
        g_autofree char *type = list ? read_text(devices, name, "type") : NULL;
        kinds += type != NULL;
        if (type && g_str_has_prefix(name, "cpu_"))
            set_pmu(cpus, list, (uint32_t)strtoul(type, NULL, 10));
    }
    cpus->is_hybrid = kinds > 1;
}

void ts_cpus_init(struct ts_cpus *cpus, const char *sysfs)
{
    g_autofree char *list = read_text(sysfs, "devices/system/cpu", "online");
    if (!list)
        list = g_strdup_printf("0-%d", get_nprocs() - 1);
    cpus->online = g_array_new(false, false, sizeof(struct ts_cpu));
    add_cpus(cpus->online, list);
    find_kinds(cpus, sysfs);
}

void ts_cpus_deinit(struct ts_cpus *cpus)
{
    g_clear_pointer(&cpus->online, g_array_unref);
}
