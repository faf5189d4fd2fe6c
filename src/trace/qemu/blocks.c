#include "trace/qemu/blocks.h"

#include "core/base/map.h"

/* The blocks that start at one address, for the day when it turns out to be a handler's. */
struct address {
    uint64_t value;
    bool is_handler;
    GSList *blocks;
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
                           struct ts_catalog *catalog, struct ts_ledger *ledger)
{
    *blocks = (struct ts_traced_blocks){
        .by_id = g_new0(struct ts_traced_block *, TS_MAX_RECORDS),
        .channel = channel,
        .catalog = catalog,
        .ledger = ledger,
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
    g_hash_table_unref(blocks->modules);
    g_hash_table_unref(blocks->exits);
    g_hash_table_unref(blocks->addresses);
    g_tree_unref(blocks->anonymous);
    g_ptr_array_unref(blocks->owned);
}

static void *own(struct ts_traced_blocks *blocks, size_t size)
{
    void *memory = g_malloc0(size);
    g_ptr_array_add(blocks->owned, memory);
    return memory;
}

/* A stray store of the program's can reach the channel, so no record is trusted. */
static const void *record_of(const struct ts_channel *channel, uint32_t id, size_t least_size)
{
    if (!id || id >= TS_MAX_RECORDS)
        return NULL;
    const struct ts_record *record = (const void *)channel->records[id];
    size_t room = (size_t)(TS_MAX_RECORDS - id) * TS_RECORD_UNIT;
    return record->size > least_size && record->size <= room ? record : NULL;
}

const struct ts_block_record *ts_block_record_of(const struct ts_channel *channel, uint32_t id)
{
    size_t fixed = offsetof(struct ts_block_record, lengths);
    const struct ts_block_record *record = record_of(channel, id, fixed);
    return record && record->head.size == fixed + record->count ? record : NULL;
}

static const struct ts_traced_module *module_of(struct ts_traced_blocks *blocks, uint32_t id,
                                                pid_t pid)
{
    struct ts_traced_module *module = g_hash_table_lookup(blocks->modules, GUINT_TO_POINTER(id));
    const struct ts_mapping_record *record = record_of(blocks->channel, id, sizeof *record);
    if (module || !record)
        return module;
    g_autofree char *path = g_strndup(record->path, record->head.size - sizeof *record);
    struct ts_process_mapping mapping = {.start = record->start,
                                         .end = record->end,
                                         .offset = record->offset,
                                         .inode = record->inode,
                                         .path = path};
    module = g_new(struct ts_traced_module, 1);
    *module =
        ts_catalog_module(blocks->catalog, blocks->ledger, pid, &mapping, record->displacement);
    g_hash_table_insert(blocks->modules, GUINT_TO_POINTER(id), module);
    blocks->first_module = blocks->first_module ?: module->id;
    blocks->left_first_module |= module->id != blocks->first_module;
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
    struct ts_entry entry = {.kind = TS_ENTRY_BLOCK,
                             .address = part->edge.target,
                             .from = part->edge.to,
                             .count = (uint16_t)part->count};
    uint32_t id = ts_ledger_add(blocks->ledger, &entry, lengths, part->count);
    part->cell = ts_ledger_entry(blocks->ledger, id)->cell;
}

static void split_into_parts(struct ts_traced_blocks *blocks, const struct ts_block_record *record,
                             const struct ts_traced_module *module, bool called,
                             struct ts_traced_block *block)
{
    struct ts_block_part *part = &block->first;
    uint64_t address = block->address;
    for (unsigned index = 0;;) {
        struct ts_traced_function function = ts_catalog_function(
            blocks->catalog, blocks->ledger, module,
            module->file ? address : anonymous_entry(blocks, module, address, called));
        part->edge = (struct ts_call_edge){block->last_instruction,
                                           address,
                                           block->last_function,
                                           function.id,
                                           function.enters ? TS_EDGE_ENTERS : 0,
                                           0};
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
        part = part->next = own(blocks, sizeof *part);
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
    const struct ts_block_record *record = ts_block_record_of(blocks->channel, id);
    const struct ts_traced_module *module = record ? module_of(blocks, record->mapping, pid) : NULL;
    if (!module)
        return NULL;
    struct address *address = address_of(blocks, record->address);
    struct ts_traced_block *block = own(blocks, sizeof *block);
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
                                      .id = id};
    bool called = previous && is_call(previous->transfer) && previous->end != block->address;
    split_into_parts(blocks, record, module, called, block);
    block->enters = block->first.edge.flags & TS_EDGE_ENTERS;
    block->is_simple = !block->first.next && block->sp_change == TS_SP_STEPPED;
    block->may_return =
        block->transfer == TS_TRANSFER_RETURN || block->transfer == TS_TRANSFER_INDIRECT_JUMP;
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

/* Parts that stand for a block's instructions from `address` on. */
static struct ts_block_part *parts_from(struct ts_traced_blocks *blocks,
                                        const struct ts_traced_block *block, uint64_t address)
{
    const struct ts_block_record *record = ts_block_record_of(blocks->channel, block->id);
    struct ts_block_part *rest = NULL;
    unsigned index = 0;
    for (const struct ts_block_part *part = &block->first; record && part; part = part->next) {
        uint64_t at = part->edge.target;
        unsigned end = MIN(index + part->count, record->count);
        while (index < end && at < address)
            at += record->lengths[index++];
        if (index < end) {
            struct ts_block_part *tail = own(blocks, sizeof *tail);
            *tail = (struct ts_block_part){
                .count = end - index, .next = rest, .edge = {.target = at, .to = part->edge.to}};
            count_part(blocks, &record->lengths[index], tail);
            rest = tail;
        }
        index = end;
    }
    return rest;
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
                                       to->first.edge.to,      flags,       0};
    classify(from, exit);
    if (exit->kind == TS_EXIT_AGAIN)
        exit->unfinished = parts_from(blocks, from, to->address);
    if (exit->kind == TS_EXIT_PLAIN || (exit->kind == TS_EXIT_LOCAL && !from->taken_sp_step))
        from->plain[exit->taken] = to;
    return from->latest_exit = exit;
}
