#include "trace/qemu/blocks.h"

#include "core/base/map.h"

/* What is known of one address. It may turn out to be a handler's after its blocks are made. */
struct address {
    uint64_t value;
    bool is_handler;
    uint32_t caller; /* The function of the call that returns here, or 0. */
    GSList *blocks;  /* That start here. */
};

struct exit_entry {
    uint64_t key;
    struct ts_block_exit exit;
};

static void free_address(void *address)
{
    g_slist_free(((struct address *)address)->blocks);
    g_free(address);
}

static int compare_addresses(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

/* g_int64_hash keeps only the low half. */
static unsigned hash_key(const void *key)
{
    return (unsigned)(ts_hash(0, *(const uint64_t *)key) >> 32);
}

void ts_traced_blocks_init(struct ts_traced_blocks *blocks, const struct ts_channel *channel,
                           struct ts_resolver *resolver, struct ts_code_table *code)
{
    *blocks = (struct ts_traced_blocks){
        .by_id = g_new0(struct ts_traced_block *, TS_MAX_RECORDS),
        .channel = channel,
        .resolver = resolver,
        .code = code,
        .records = g_new0(const struct ts_block_record *, TS_MAX_RECORDS),
        .tails = g_hash_table_new(NULL, NULL),
        .modules = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .exits = g_hash_table_new_full(hash_key, g_int64_equal, g_free, NULL),
        .addresses = g_hash_table_new_full(hash_key, g_int64_equal, free_address, NULL),
        .anonymous = g_tree_new_full(compare_addresses, NULL, g_free, NULL),
        .owned = g_ptr_array_new_with_free_func(g_free),
    };
}

void ts_traced_blocks_deinit(struct ts_traced_blocks *blocks)
{
    g_free(blocks->by_id);
    g_free(blocks->records);
    g_hash_table_unref(blocks->tails);
    g_hash_table_unref(blocks->modules);
    g_hash_table_unref(blocks->exits);
    g_hash_table_unref(blocks->addresses);
    g_tree_unref(blocks->anonymous);
    g_ptr_array_unref(blocks->owned);
}

void *ts_traced_blocks_own(struct ts_traced_blocks *blocks, size_t size)
{
    void *memory = g_malloc0(size);
    g_ptr_array_add(blocks->owned, memory);
    return memory;
}

/* A stray store of the program's can reach the channel, so a record is copied, and then checked. */
static void *copy_record(const struct ts_channel *channel, uint32_t id, size_t least_size)
{
    enum { LONGEST = 8192 };
    if (!id || id >= TS_MAX_RECORDS)
        return NULL;
    const struct ts_record *record = (const void *)channel->records[id];
    uint32_t size = __atomic_load_n(&record->size, __ATOMIC_RELAXED);
    if (size <= least_size || size > MIN((size_t)(TS_MAX_RECORDS - id) * TS_RECORD_UNIT, LONGEST))
        return NULL;
    struct ts_record *copy = memcpy(g_malloc(size + sizeof(struct ts_block_record)), record, size);
    copy->size = size;
    return copy;
}

const struct ts_block_record *ts_block_record_of(struct ts_traced_blocks *blocks, uint32_t id)
{
    size_t fixed = offsetof(struct ts_block_record, lengths);
    if (blocks->records[id])
        return blocks->records[id];
    g_autofree struct ts_block_record *record = copy_record(blocks->channel, id, fixed);
    if (!record || record->head.size != fixed + record->count ||
        record->count > TS_MAX_BLOCK_INSTRUCTIONS)
        return NULL;
    g_ptr_array_add(blocks->owned, record);
    return blocks->records[id] = g_steal_pointer(&record);
}

char *ts_text_record_of(const struct ts_channel *channel, uint32_t id)
{
    g_autofree struct ts_text_record *record = copy_record(channel, id, sizeof *record);
    return record ? g_strndup(record->text, record->head.size - sizeof *record) : NULL;
}

static const struct ts_traced_module *module_of(struct ts_traced_blocks *blocks, uint32_t id,
                                                pid_t pid)
{
    struct ts_traced_module *module = g_hash_table_lookup(blocks->modules, GUINT_TO_POINTER(id));
    g_autofree struct ts_mapping_record *record =
        module ? NULL : copy_record(blocks->channel, id, sizeof *record);
    if (!record)
        return module;
    g_autofree char *path = g_strndup(record->path, record->head.size - sizeof *record);
    struct ts_process_mapping mapping = {.start = record->start,
                                         .end = record->end,
                                         .offset = record->offset,
                                         .inode = record->inode,
                                         .path = path};
    module = g_new(struct ts_traced_module, 1);
    *module = ts_resolver_module(blocks->resolver, pid, &mapping, record->displacement);
    g_hash_table_insert(blocks->modules, GUINT_TO_POINTER(id), module);
    blocks->first_module = blocks->first_module ?: module;
    blocks->left_first_module |= module->file != blocks->first_module->file;
    return module;
}

/* In code with no file, a function starts wherever a call leads, and runs up to the next. */
static uint64_t anonymous_entry(struct ts_traced_blocks *blocks,
                                const struct ts_traced_module *module, uint64_t address,
                                bool called)
{
    GTreeNode *above = g_tree_upper_bound(blocks->anonymous, &address);
    GTreeNode *below = above ? g_tree_node_previous(above) : g_tree_node_last(blocks->anonymous);
    uint64_t entry = below ? *(const uint64_t *)g_tree_node_key(below) : 0;
    if (below && (entry == address || (!called && entry >= module->range.start)))
        return entry;
    g_tree_insert(blocks->anonymous, g_memdup2(&address, sizeof address), NULL);
    return address;
}

static void count_part(struct ts_traced_blocks *blocks, const uint8_t *lengths,
                       struct ts_block_part *part)
{
    struct ts_counted_instruction instructions[TS_MAX_BLOCK_INSTRUCTIONS];
    for (uint32_t i = 0; i < part->count; i++)
        instructions[i] = (struct ts_counted_instruction){.length = lengths[i]};
    struct ts_counted_block counted = {
        .address = part->edge.target, .function = part->edge.to, .count = part->count};
    part->cell =
        ts_counted_block(blocks->code, ts_code_table_add_block(blocks->code, counted, instructions))
            ->cell;
}

static void split_into_parts(struct ts_traced_blocks *blocks, const struct ts_block_record *record,
                             const struct ts_traced_module *module, bool called,
                             struct ts_traced_block *block)
{
    struct ts_block_part *part = &block->first;
    uint64_t address = block->address;
    for (unsigned index = 0;;) {
        struct ts_traced_function function = ts_resolver_function(
            blocks->resolver, blocks->code, module,
            module->file ? address : anonymous_entry(blocks, module, address, called));
        part->edge = (struct ts_call_edge){block->last_instruction,
                                           address,
                                           block->last_function,
                                           function.id,
                                           function.enters ? TS_EDGE_ENTERS : 0,
                                           {0}};
        /* Where no function is known, the rest stays together. */
        bool bounded = module->file && (function.enters || function.part.end > address + 1);
        const uint8_t *lengths = &record->lengths[index];
        do {
            block->last_instruction = address;
            address += record->lengths[index++];
            part->count++;
        } while (index < record->count && (!bounded || address < function.part.end));
        count_part(blocks, lengths, part);
        block->last_function = function.id;
        if (index >= record->count)
            break;
        part = part->next = ts_traced_blocks_own(blocks, sizeof *part);
    }
    block->end = address;
}

static struct address *address_of(struct ts_traced_blocks *blocks, uint64_t value)
{
    struct address *address = g_hash_table_lookup(blocks->addresses, &value);
    if (!address) {
        address = g_new0(struct address, 1);
        address->value = value;
        g_hash_table_add(blocks->addresses, address);
    }
    return address;
}

static bool is_call(unsigned transfer)
{
    return transfer == TS_TRANSFER_CALL || transfer == TS_TRANSFER_INDIRECT_CALL;
}

struct ts_traced_block *ts_traced_block_create(struct ts_traced_blocks *blocks, uint32_t id,
                                               pid_t pid, const struct ts_traced_block *previous)
{
    const struct ts_block_record *record = ts_block_record_of(blocks, id);
    const struct ts_traced_module *module = record ? module_of(blocks, record->mapping, pid) : NULL;
    if (!module)
        return NULL;
    struct address *address = address_of(blocks, record->address);
    struct ts_traced_block *block = ts_traced_blocks_own(blocks, sizeof *block);
    *block = (struct ts_traced_block){.address = record->address,
                                      .sp_step = record->sp_step,
                                      .taken_sp_step = record->taken_sp_step,
                                      .sp_change = record->sp_change,
                                      .transfer = record->transfer,
                                      .conditional = record->conditional,
                                      .is_handler = address->is_handler,
                                      .abandons_stack = record->abandons_stack,
                                      .pops = record->pops,
                                      .return_address = record->return_address,
                                      .destination = record->destination,
                                      .record = record,
                                      .id = id};
    bool called = previous && is_call(previous->transfer) && previous->end != block->address;
    split_into_parts(blocks, record, module, called, block);
    block->enters = block->first.edge.flags & TS_EDGE_ENTERS;
    block->is_simple = !block->first.next && block->sp_change == TS_SP_STEPPED;
    block->may_return =
        block->transfer == TS_TRANSFER_RETURN || block->transfer == TS_TRANSFER_INDIRECT_JUMP;
    if (is_call(block->transfer))
        address_of(blocks, block->return_address)->caller = block->last_function;
    address->blocks = g_slist_prepend(address->blocks, block);
    return blocks->by_id[id] = block;
}

void ts_traced_blocks_add_handler(struct ts_traced_blocks *blocks, uint64_t address)
{
    struct address *entry = address_of(blocks, address);
    entry->is_handler = true;
    for (GSList *item = entry->blocks; item; item = item->next)
        ((struct ts_traced_block *)item->data)->is_handler = true;
}

bool ts_traced_blocks_is_handler(const struct ts_traced_blocks *blocks, uint64_t address)
{
    const struct address *entry = g_hash_table_lookup(blocks->addresses, &address);
    return entry && entry->is_handler;
}

uint32_t ts_traced_blocks_caller(const struct ts_traced_blocks *blocks, uint64_t return_address)
{
    const struct address *entry = g_hash_table_lookup(blocks->addresses, &return_address);
    return entry ? entry->caller : 0;
}

struct ts_block_part *ts_block_tail(struct ts_traced_blocks *blocks,
                                    const struct ts_traced_block *block, uint32_t first)
{
    const struct ts_block_record *record = block->record;
    void *key = GUINT_TO_POINTER(block->id * TS_MAX_BLOCK_INSTRUCTIONS + first);
    struct ts_block_part *rest =
        first < record->count ? g_hash_table_lookup(blocks->tails, key) : NULL;
    if (rest || first >= record->count)
        return rest;
    unsigned index = 0;
    for (const struct ts_block_part *part = &block->first; part; part = part->next) {
        uint64_t at = part->edge.target;
        unsigned end = index + part->count;
        while (index < MIN(end, first))
            at += record->lengths[index++];
        if (index < end) {
            struct ts_block_part *tail = ts_traced_blocks_own(blocks, sizeof *tail);
            *tail = (struct ts_block_part){
                .count = end - index, .next = rest, .edge = {.target = at, .to = part->edge.to}};
            count_part(blocks, &record->lengths[index], tail);
            rest = tail;
        }
        index = end;
    }
    g_hash_table_insert(blocks->tails, key, rest);
    return rest;
}

static uint32_t index_at(const struct ts_traced_block *block, uint64_t address)
{
    uint32_t index = 0;
    for (uint64_t at = block->address; at < address && index < block->record->count; index++)
        at += block->record->lengths[index];
    return index;
}

static enum ts_exit_kind direct_kind(const struct ts_traced_block *from,
                                     const struct ts_traced_block *to)
{
    bool same_function = to->first.edge.to == from->last_function;
    /* A link to a place in the same function only reads the pc, or is a far jump. */
    if (from->transfer == TS_TRANSFER_CALL && (to->enters || !same_function))
        return TS_EXIT_CALL;
    return to->enters && !same_function ? TS_EXIT_JUMP : TS_EXIT_LOCAL;
}

static void classify(const struct ts_traced_block *from, struct ts_block_exit *exit)
{
    const struct ts_traced_block *to = exit->to;
    bool direct = from->transfer == TS_TRANSFER_JUMP || from->transfer == TS_TRANSFER_CALL;
    bool indirect =
        from->transfer >= TS_TRANSFER_INDIRECT_JUMP && from->transfer <= TS_TRANSFER_RETURN;
    bool follows = to->address == from->end;
    bool inside = to->address >= from->address && to->address < from->end;
    if (direct && to->address == from->destination && !(follows && from->conditional)) {
        exit->taken = true;
        exit->kind = direct_kind(from, to);
    } else if (follows && (from->conditional || !indirect)) {
        bool falls_out = to->enters && to->first.edge.to != from->last_function;
        exit->kind = falls_out ? TS_EXIT_JUMP : TS_EXIT_PLAIN;
    } else if (from->record->repeats && to->address == from->last_instruction) {
        exit->kind = TS_EXIT_PLAIN; /* QEMU runs each iteration as a block. */
    } else if (inside && (!indirect || (to->address != from->address && !to->enters &&
                                        from->transfer != TS_TRANSFER_INDIRECT_JUMP))) {
        exit->kind = TS_EXIT_AGAIN;
    } else if (indirect) {
        exit->taken = true;
        exit->kind = from->transfer == TS_TRANSFER_INDIRECT_CALL ? TS_EXIT_CALL : TS_EXIT_INDIRECT;
    } else {
        exit->kind = TS_EXIT_ABRUPT;
    }
}

struct ts_block_exit *ts_block_exit(struct ts_traced_blocks *blocks, struct ts_traced_block *from,
                                    struct ts_traced_block *to)
{
    uint64_t key = (uint64_t)from->id << 32 | to->id;
    struct exit_entry *entry = g_hash_table_lookup(blocks->exits, &key);
    if (entry)
        return from->latest_exit = &entry->exit;
    entry = g_new0(struct exit_entry, 1);
    entry->key = key;
    g_hash_table_add(blocks->exits, entry);

    struct ts_block_exit *exit = &entry->exit;
    unsigned flags = (to->enters ? TS_EDGE_ENTERS : 0) |
                     (from->transfer == TS_TRANSFER_RETURN ? TS_EDGE_RETURNS : 0);
    exit->to = to;
    exit->edge = (struct ts_call_edge){from->last_instruction, to->address, from->last_function,
                                       to->first.edge.to,      flags,       {0}};
    classify(from, exit);
    if (exit->kind == TS_EXIT_AGAIN)
        exit->unfinished = ts_block_tail(blocks, from, index_at(from, to->address));
    if (exit->kind == TS_EXIT_PLAIN || (exit->kind == TS_EXIT_LOCAL && !from->taken_sp_step))
        from->plain[exit->taken] = to;
    return from->latest_exit = exit;
}
