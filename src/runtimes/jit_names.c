#include "runtimes/jit_names.h"

#include "core/base/map.h"
#include "core/base/reader.h"
#include "process/maps.h"
#include "process/root.h"
#include "process/tasks.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PIECE = 64 << 10, /* Of a file, read at once. It bounds a line, and a record up to its code. */
    LONGEST_NAME = 1024,
    POLL_MICROSECONDS = 10000,
    MOST_FILES = 8,
    MOST_ANCESTORS = 8,
    CHECKED_BYTES = 256, /* Of what was read last, to see that the file has only grown. */

    /* The jitdump format, from perf's jitdump-specification.txt. */
    DUMP_MAGIC = 0x4a695444,
    DUMP_HEADER_SIZE = 40,
    RECORD_HEADER_SIZE = 16,
    CODE_LOAD = 0,
    CODE_MOVE = 1,
};

struct name_file {
    char *path; /* As the process sees it. */
    /* Takes in what is whole of `bytes`, and returns how far on to read next. */
    uint64_t (*parse)(struct ts_jit_names *names, struct name_file *source, const uint8_t *bytes,
                      size_t size);
    uint64_t position;
    bool big_endian, in_long_line;
    struct stat status;  /* When it was last read. */
    uint64_t last_bytes; /* Their hash. */
};

struct ts_jit_names {
    uint32_t number;
    int pid; /* If it is live. */
    char *root;
    int root_descriptor; /* A root other than ours, which can outlast its entry in /proc. */
    uid_t owner;
    gint64 started, polled;
    uint64_t version;
    /* Of a forked process: the names of the code that it started with. */
    struct ts_jit_names *parent;
    uint64_t parent_version;
    unsigned ancestors;
    struct name_file sources[MOST_FILES];
    unsigned source_count;
    GTree *by_start; /* struct ts_jit_name, none of which overlap */
};

static int compare_starts(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

static struct ts_jit_name *last_starting_by(const struct ts_jit_names *names, uint64_t address)
{
    GTreeNode *after = g_tree_upper_bound(names->by_start, &address);
    GTreeNode *node = after ? g_tree_node_previous(after) : g_tree_node_last(names->by_start);
    return node ? g_tree_node_key(node) : NULL;
}

struct ts_jit_name *ts_jit_names_find(struct ts_jit_names *names, uint64_t address)
{
    struct ts_jit_name *name = last_starting_by(names, address);
    if (name && address < name->end)
        return name;
    name = names->parent ? ts_jit_names_find(names->parent, address) : NULL;
    return name && name->version <= names->parent_version ? name : NULL;
}

/* Code that is written over other code ends it. */
static void add_name(struct ts_jit_names *names, uint64_t start, uint64_t size, const char *text,
                     size_t length)
{
    if (start + size <= start || !length)
        return;
    length = MIN(length, LONGEST_NAME);
    struct ts_jit_name *name = g_malloc0(sizeof *name + length + 1), *old;
    name->start = start;
    name->end = start + size;
    memcpy(name->text, text, length);
    while ((old = last_starting_by(names, name->end - 1)) && old->end > start)
        g_tree_remove(names->by_start, old);
    g_tree_insert(names->by_start, name, name);
    name->version = ++names->version;
}

/* START SIZE NAME, with the numbers in hexadecimal. */
static void parse_line(struct ts_jit_names *names, const char *bytes, size_t length)
{
    g_autofree char *line = g_strndup(bytes, length);
    char *after_start, *after_size;
    uint64_t start = g_ascii_strtoull(line, &after_start, 16);
    uint64_t size = g_ascii_strtoull(after_start, &after_size, 16);
    if (!g_ascii_isspace(*after_start) || !g_ascii_isspace(*after_size))
        return;
    const char *text = g_strstrip(after_size);
    add_name(names, start, size, text, strlen(text));
}

static uint64_t parse_map(struct ts_jit_names *names, struct name_file *source,
                          const uint8_t *bytes, size_t size)
{
    const char *start = (const char *)bytes, *end = start + size, *line = start;
    for (const char *newline; (newline = memchr(line, '\n', end - line)); line = newline + 1) {
        if (!source->in_long_line)
            parse_line(names, line, newline - line);
        source->in_long_line = false;
    }
    /* A last line may be half written, unless the writer has gone. */
    if (line == start && (size == PIECE || !names->pid)) {
        if (!source->in_long_line)
            parse_line(names, line, size);
        source->in_long_line = true;
        return size;
    }
    return line - start;
}

/* False if the bytes end before the record's name does. */
static bool parse_dump_record(struct ts_jit_names *names, uint64_t kind, struct ts_reader record)
{
    if (kind != CODE_LOAD && kind != CODE_MOVE)
        return true;
    ts_read_bytes(&record, 4 + 4 + 8); /* The pid, the tid and the code's mapping. */
    uint64_t address = ts_read(&record, 8);
    uint64_t moved_to = kind == CODE_MOVE ? ts_read(&record, 8) : 0;
    uint64_t size = ts_read(&record, 8);
    ts_read_bytes(&record, 8); /* The code's number. */
    if (kind == CODE_LOAD) {
        const char *text = ts_read_string(&record);
        if (text)
            add_name(names, address, size, text, strlen(text));
        return text;
    }
    const struct ts_jit_name *old = ts_jit_names_find(names, address);
    if (old && !record.failed)
        add_name(names, moved_to, size, old->text, strlen(old->text));
    return !record.failed;
}

static uint64_t parse_dump_header(struct name_file *source, const uint8_t *bytes, size_t size)
{
    if (size < DUMP_HEADER_SIZE)
        return 0;
    source->big_endian = ts_load(bytes, 4, true) == DUMP_MAGIC;
    struct ts_reader header = ts_reader_of(bytes, size, source->big_endian);
    uint64_t magic = ts_read(&header, 4);
    ts_read_bytes(&header, 4); /* The version. */
    return magic == DUMP_MAGIC ? ts_read(&header, 4) : 0;
}

static uint64_t parse_dump(struct ts_jit_names *names, struct name_file *source,
                           const uint8_t *bytes, size_t size)
{
    if (!source->position)
        return parse_dump_header(source, bytes, size);
    uint64_t at = 0;
    while (at + RECORD_HEADER_SIZE <= size) {
        struct ts_reader record = ts_reader_of(bytes + at, size - at, source->big_endian);
        uint64_t kind = ts_read(&record, 4), length = ts_read(&record, 4);
        ts_read_bytes(&record, 8); /* The time. */
        if (length < RECORD_HEADER_SIZE)
            break;
        bool all_here = length <= size - at || (!at && size == PIECE);
        record = ts_read_part(&record, MIN(length - RECORD_HEADER_SIZE, ts_reader_left(&record)));
        if (!parse_dump_record(names, kind, record) && !all_here)
            break;
        at += length;
    }
    return at;
}

/* A process may have changed its user since we last looked. */
static bool is_owner(struct ts_jit_names *names, uid_t user)
{
    struct ts_task_status status;
    if (user && user != names->owner && ts_task_status(names->pid, &status))
        names->owner = status.user;
    return !user || user == names->owner;
}

/* Anyone can write to /tmp, and an earlier process with the same id may have left a file there. */
static int open_if_theirs(struct ts_jit_names *names, int folder, const char *path)
{
    struct stat status;
    int descriptor = openat(folder, path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (descriptor < 0)
        return -1;
    if (!fstat(descriptor, &status) && S_ISREG(status.st_mode) &&
        (!names->pid || (status.st_mtime >= names->started && is_owner(names, status.st_uid))))
        return descriptor;
    close(descriptor);
    return -1;
}

static int open_source(struct ts_jit_names *names, const struct name_file *source)
{
    if (names->root_descriptor >= 0)
        return open_if_theirs(names, names->root_descriptor, source->path + 1);
    g_autofree char *rooted = g_strconcat(names->root ?: "", source->path, NULL);
    int descriptor = open_if_theirs(names, AT_FDCWD, rooted);
    return descriptor < 0 ? open_if_theirs(names, AT_FDCWD, source->path) : descriptor;
}

static uint64_t hash_before(int descriptor, uint64_t end)
{
    uint64_t words[CHECKED_BYTES / sizeof(uint64_t)] = {0}, hash = 0;
    size_t size = MIN(end, sizeof words);
    if (pread(descriptor, words, size, (off_t)(end - size)) != (ssize_t)size)
        return 0;
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        hash = ts_hash(hash, words[i]);
    return hash;
}

/* A JVM writes its whole map afresh each time that it is asked. */
static bool was_rewritten(const struct name_file *source, int descriptor, const struct stat *now)
{
    const struct stat *before = &source->status;
    if (!source->position)
        return false;
    if (now->st_ino != before->st_ino || now->st_size < before->st_size)
        return true;
    /* A jitdump file is only ever added to, and its code is stepped over. */
    if (source->parse != parse_map)
        return false;
    return now->st_size == before->st_size
               ? memcmp(&now->st_mtim, &before->st_mtim, sizeof now->st_mtim) != 0
               : hash_before(descriptor, source->position) != source->last_bytes;
}

/* False, having read nothing, if the file is not the one that was read before. */
static bool read_source(struct ts_jit_names *names, struct name_file *source)
{
    /* It is not kept open, since a build may run thousands of such processes. */
    struct stat status = {0};
    int descriptor = open_source(names, source);
    if (descriptor < 0)
        return true;
    fstat(descriptor, &status);
    bool goes_on = !was_rewritten(source, descriptor, &status);
    if (goes_on && (uint64_t)status.st_size > source->position) {
        g_autofree uint8_t *piece = g_malloc(PIECE);
        for (uint64_t step = 1; step; source->position += step) {
            ssize_t size = pread(descriptor, piece, PIECE, (off_t)source->position);
            step = size > 0 ? source->parse(names, source, piece, (size_t)size) : 0;
        }
        source->last_bytes = hash_before(descriptor, source->position);
    }
    source->status = status;
    close(descriptor);
    return goes_on;
}

static void forget_names(struct ts_jit_names *names)
{
    g_tree_remove_all(names->by_start);
    names->version++;
    for (struct name_file *source = names->sources; source < names->sources + names->source_count;
         source++)
        *source = (struct name_file){.path = source->path, .parse = source->parse};
}

static bool read_sources(struct ts_jit_names *names)
{
    for (unsigned i = 0; i < names->source_count; i++)
        if (!read_source(names, &names->sources[i]))
            return false;
    return true;
}

void ts_jit_names_update(struct ts_jit_names *names)
{
    if (!read_sources(names)) {
        forget_names(names);
        read_sources(names);
    }
    names->polled = g_get_monotonic_time();
}

uint64_t ts_jit_names_poll(struct ts_jit_names *names)
{
    if (!names->polled ||
        (names->pid && g_get_monotonic_time() - names->polled > POLL_MICROSECONDS))
        ts_jit_names_update(names);
    return names->version;
}

static struct ts_jit_names *create(int inner_pid)
{
    static gint count;
    struct ts_jit_names *names = g_atomic_rc_box_new0(struct ts_jit_names);
    names->number = (uint32_t)g_atomic_int_add(&count, 1);
    names->root_descriptor = -1;
    names->by_start = g_tree_new_full(compare_starts, NULL, g_free, NULL);
    names->sources[names->source_count++] = (struct name_file){
        .path = g_strdup_printf("/tmp/perf-%d.map", inner_pid), .parse = parse_map};
    return names;
}

/* In seconds since 1970, and a little early, since files' times are coarse. */
static gint64 start_of_process(int pid)
{
    enum { START_FIELD = 19, SLACK_SECONDS = 2 }; /* Counted from the state, after the name. */
    g_autofree char *text = ts_task_file(pid, "stat");
    const char *name_end = text ? strrchr(text, ')') : NULL;
    g_auto(GStrv) fields = g_strsplit(name_end ? name_end + 2 : "", " ", START_FIELD + 2);
    struct timespec since_boot;
    if (g_strv_length(fields) <= START_FIELD || clock_gettime(CLOCK_BOOTTIME, &since_boot))
        return 0;
    gint64 age =
        since_boot.tv_sec - g_ascii_strtoll(fields[START_FIELD], NULL, 10) / sysconf(_SC_CLK_TCK);
    return g_get_real_time() / G_USEC_PER_SEC - age - SLACK_SECONDS;
}

struct ts_jit_names *ts_jit_names_live(int pid)
{
    struct ts_task_status status;
    if (!ts_task_status(pid, &status))
        status = (struct ts_task_status){.inner_pid = pid, .user = geteuid()};
    struct ts_jit_names *names = create(status.inner_pid);
    g_autofree char *root = ts_root_if_other(pid);
    names->pid = pid;
    names->owner = status.user;
    names->started = start_of_process(pid);
    if (root)
        names->root_descriptor = open(root, O_PATH | O_CLOEXEC);
    return names;
}

struct ts_jit_names *ts_jit_names_recorded(int pid, const char *sysroot)
{
    struct ts_jit_names *names = create(pid);
    names->root = g_strdup(sysroot);
    return names;
}

struct ts_jit_names *ts_jit_names_fork(struct ts_jit_names *parent, int pid)
{
    struct ts_jit_names *names =
        parent->pid ? ts_jit_names_live(pid) : ts_jit_names_recorded(pid, parent->root);
    if (parent->pid)
        names->owner = parent->owner; /* The child may have ended already. */
    ts_jit_names_update(parent);
    /* Each daemon in a long line need not keep the names of all before it. */
    while (parent->ancestors == MOST_ANCESTORS)
        parent = parent->parent;
    names->parent = ts_jit_names_hold(parent);
    names->parent_version = parent->version;
    names->ancestors = parent->ancestors + 1;
    return names;
}

struct ts_jit_names *ts_jit_names_hold(struct ts_jit_names *names)
{
    return g_atomic_rc_box_acquire(names);
}

static void clear(void *data)
{
    struct ts_jit_names *names = data;
    for (unsigned i = 0; i < names->source_count; i++)
        g_free(names->sources[i].path);
    if (names->root_descriptor >= 0)
        close(names->root_descriptor);
    g_clear_pointer(&names->parent, ts_jit_names_release);
    g_tree_unref(names->by_start);
    g_free(names->root);
}

void ts_jit_names_release(struct ts_jit_names *names)
{
    g_atomic_rc_box_release_full(names, clear);
}

uint32_t ts_jit_names_number(const struct ts_jit_names *names)
{
    return names->number;
}

bool ts_is_jit_dump(const char *path)
{
    return path[0] == '/' && g_str_has_prefix(strrchr(path, '/'), "/jit-") &&
           g_str_has_suffix(path, ".dump");
}

void ts_jit_names_add_dump(struct ts_jit_names *names, const char *path)
{
    for (unsigned i = 0; i < names->source_count; i++)
        if (!strcmp(names->sources[i].path, path))
            return;
    if (names->source_count == MOST_FILES)
        return;
    names->sources[names->source_count++] =
        (struct name_file){.path = g_strdup(path), .parse = parse_dump};
    names->polled = 0;
}

void ts_jit_names_add_mapped(struct ts_jit_names *names, const GArray *maps)
{
    for (guint i = 0; i < maps->len; i++) {
        const char *path = g_array_index(maps, struct ts_process_mapping, i).path;
        if (ts_is_jit_dump(path))
            ts_jit_names_add_dump(names, path);
    }
}
