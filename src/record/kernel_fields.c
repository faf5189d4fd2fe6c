#include "record/kernel_fields.h"

#include "core/base/bits.h"
#include "core/base/reader.h"

#include <linux/btf.h>

enum { DEEPEST_NESTING = 8 };

struct type_table {
    struct ts_reader unread;
    const char *names;
    size_t names_size;
    GPtrArray *types; /* const struct btf_type *, by id, as far as they have been read */
};

/* What follows a type of each kind: so many bytes, and so many for each of its members. */
static const struct {
    uint8_t once, each;
} tails[] = {
    [BTF_KIND_INT] = {sizeof(uint32_t), 0},
    [BTF_KIND_ARRAY] = {sizeof(struct btf_array), 0},
    [BTF_KIND_STRUCT] = {0, sizeof(struct btf_member)},
    [BTF_KIND_UNION] = {0, sizeof(struct btf_member)},
    [BTF_KIND_ENUM] = {0, sizeof(struct btf_enum)},
    [BTF_KIND_FUNC_PROTO] = {0, sizeof(struct btf_param)},
    [BTF_KIND_VAR] = {sizeof(struct btf_var), 0},
    [BTF_KIND_DATASEC] = {0, sizeof(struct btf_var_secinfo)},
    [BTF_KIND_DECL_TAG] = {sizeof(struct btf_decl_tag), 0},
    [BTF_KIND_ENUM64] = {0, sizeof(struct btf_enum64)},
};

/* NULL past the last type, or past one of a kind that is newer than we are. */
static const struct btf_type *type_at(struct type_table *table, uint32_t id)
{
    while (id >= table->types->len && !table->unread.failed) {
        const struct btf_type *type = (const void *)ts_read_bytes(&table->unread, sizeof *type);
        unsigned kind = table->unread.failed ? UINT_MAX : BTF_INFO_KIND(type->info);
        ts_read_bytes(&table->unread,
                      kind < G_N_ELEMENTS(tails)
                          ? tails[kind].once + (size_t)tails[kind].each * BTF_INFO_VLEN(type->info)
                          : SIZE_MAX);
        if (!table->unread.failed)
            g_ptr_array_add(table->types, (void *)type);
    }
    return id < table->types->len ? table->types->pdata[id] : NULL;
}

static bool has_members(const struct btf_type *type)
{
    return type && (BTF_INFO_KIND(type->info) == BTF_KIND_STRUCT ||
                    BTF_INFO_KIND(type->info) == BTF_KIND_UNION);
}

/* Whether the name at `offset` is the first one in `path`. */
static bool starts_path(const struct type_table *table, uint32_t offset, const char *path)
{
    size_t length = strcspn(path, ".");
    return offset < table->names_size && length < table->names_size - offset &&
           !table->names[offset + length] && !memcmp(table->names + offset, path, length);
}

static uint32_t find_member(struct type_table *table, const struct btf_type *type, const char *path,
                            unsigned depth)
{
    if (!has_members(type) || depth == DEEPEST_NESTING)
        return TS_NO_FIELD;
    const struct btf_member *members = (const void *)(type + 1);
    for (const struct btf_member *member = members; member < members + BTF_INFO_VLEN(type->info);
         member++) {
        const char *rest = member->name_off ? strchr(path, '.') : path;
        if (member->name_off && !starts_path(table, member->name_off, path))
            continue;
        uint32_t inner = rest ? find_member(table, type_at(table, member->type),
                                            rest + (member->name_off != 0), depth + 1)
                              : 0;
        if (inner != TS_NO_FIELD)
            return inner + (BTF_INFO_KFLAG(type->info) ? BTF_MEMBER_BIT_OFFSET(member->offset)
                                                       : member->offset);
    }
    return TS_NO_FIELD;
}

static void find_fields(struct type_table *table, const char *const *paths, unsigned count,
                        uint32_t *offsets)
{
    const struct btf_type *type;
    uint64_t pending = count < 64 ? TS_BIT(count) - 1 : UINT64_MAX;
    for (uint32_t id = 1; pending && (type = type_at(table, id)); id++) {
        if (!has_members(type) || !type->name_off || type->name_off >= table->names_size)
            continue;
        TS_EACH_BIT (i, pending) {
            if (table->names[type->name_off] != paths[i][0] ||
                !starts_path(table, type->name_off, paths[i]))
                continue;
            offsets[i] = find_member(table, type, strchr(paths[i], '.') + 1, 0);
            pending &= ~TS_BIT(i);
        }
    }
}

static struct ts_reader section(struct ts_reader file, uint64_t offset, uint32_t size)
{
    ts_read_bytes(&file, offset);
    return ts_read_part(&file, size);
}

void ts_find_kernel_fields(GBytes *btf, const char *const *paths, unsigned count, uint32_t *offsets)
{
    size_t size;
    const uint8_t *bytes = g_bytes_get_data(btf, &size);
    struct ts_reader file = ts_reader_of(bytes, size, false);
    struct btf_header header = {0};
    if (size >= sizeof header)
        memcpy(&header, bytes, sizeof header);
    uint64_t start = (uint64_t)header.hdr_len + header.type_off;
    bool valid = header.magic == BTF_MAGIC && start % sizeof(uint32_t) == 0;
    struct ts_reader names =
        section(file, (uint64_t)header.hdr_len + header.str_off, header.str_len);
    struct type_table table = {section(file, start, valid ? header.type_len : 0),
                               (const char *)names.at, names.failed ? 0 : ts_reader_left(&names),
                               g_ptr_array_sized_new(size / sizeof(struct btf_type))};
    g_ptr_array_add(table.types, NULL); /* void */
    for (unsigned i = 0; i < count; i++)
        offsets[i] = TS_NO_FIELD;
    find_fields(&table, paths, count, offsets);
    g_ptr_array_unref(table.types);
}

/* It can be mapped from Linux 6.16. */
GBytes *ts_kernel_btf(void)
{
    static const char path[] = "/sys/kernel/btf/vmlinux";
    g_autoptr(GMappedFile) mapped = g_mapped_file_new(path, false, NULL);
    char *bytes;
    size_t size;
    if (mapped)
        return g_mapped_file_get_bytes(mapped);
    return g_file_get_contents(path, &bytes, &size, NULL) ? g_bytes_new_take(bytes, size) : NULL;
}
