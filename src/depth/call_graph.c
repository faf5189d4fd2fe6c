#include "depth/call_graph.h"

#include "core/base/reader.h"
#include "core/functions/linear.h"
#include "core/functions/outline.h"
#include "core/image/elf.h"
#include "core/image/vectors.h"
#include "core/isa/linkage.h"
#include "depth/data_pointers.h"
#include "symbols/object.h"

#include <elf.h>
#include <inttypes.h>

enum { LONGEST_MISSED = 1 << 16 };

/* A function's file and place, or no file and an import's interned name. */
struct node_key {
    const struct ts_walked_file *file;
    uint64_t place;
};

struct graph_builder {
    struct ts_call_graph *graph;
    GHashTable *globals; /* A name -> the index of the first function that has it. */
    GHashTable *taken;   /* The indexes that TS_ANY_FUNCTION calls. */
    GArray *inside;      /* struct inside_pointer */
    struct ts_walked_file *file;
};

struct inside_pointer {
    struct ts_walked_file *file;
    struct ts_call_target target;
};

static guint hash_key(const void *item)
{
    const struct node_key *key = item;
    return (guint)(ts_hash((uintptr_t)key->file, key->place) >> 32);
}

static gboolean equal_keys(const void *a, const void *b)
{
    const struct node_key *left = a, *right = b;
    return left->file == right->file && left->place == right->place;
}

static uint32_t node_for(struct ts_call_graph *graph, struct node_key key,
                         struct ts_depth_node made)
{
    void *index;
    if (g_hash_table_lookup_extended(graph->indexes, &key, NULL, &index))
        return GPOINTER_TO_UINT(index);
    made.edges = g_array_new(false, false, sizeof(struct ts_depth_edge));
    g_hash_table_insert(graph->indexes, g_memdup2(&key, sizeof key),
                        GUINT_TO_POINTER(graph->nodes->len));
    g_ptr_array_add(graph->nodes, g_memdup2(&made, sizeof made));
    return graph->nodes->len - 1;
}

static uint32_t function_node(struct ts_call_graph *graph, struct ts_walked_file *file,
                              struct ts_place place)
{
    const struct ts_abi *abi = file->subject->abi;
    struct ts_function function;
    if (ts_has_global_entries(abi) &&
        ts_function_at(&file->subject->code, place.address, &function) &&
        ts_enters_at(abi, function.entry.address, place.address))
        place = function.entry;
    return node_for(graph, (struct node_key){file, ts_place_key(place)},
                    (struct ts_depth_node){.file = file, .entry = place});
}

static uint32_t missing_node(struct ts_call_graph *graph, const char *name, const char *reason)
{
    uint32_t index = node_for(graph, (struct node_key){NULL, g_quark_from_string(name)},
                              (struct ts_depth_node){0});
    struct ts_depth_node *node = ts_depth_node(graph, index);
    if (!node->name) {
        node->name = ts_plain_name(name);
        node->unbounded = g_strdup(reason);
    }
    return index;
}

static void add_edge(struct ts_call_graph *graph, uint32_t caller, uint32_t callee,
                     const struct ts_stack_call *call)
{
    struct ts_depth_edge edge = {callee, call->depth, call->from, call->through_pointer};
    g_array_append_val(ts_depth_node(graph, caller)->edges, edge);
    ts_depth_node(graph, callee)->is_called |= caller != TS_ANY_FUNCTION && caller != callee;
}

static void make_root(struct ts_call_graph *graph, uint32_t index, enum ts_root_kind kind)
{
    struct ts_depth_node *node = ts_depth_node(graph, index);
    node->root = MAX(node->root, kind);
}

static bool binds_lazily(const struct ts_binary *binary)
{
    const struct ts_abi *abi = binary->image.abi;
    struct ts_elf_section section;
    bool has_plt = false;
    if (!ts_elf_section_named(ts_binary_elf(binary), ".dynamic", &section))
        return false;
    for (struct ts_reader in = ts_reader_of(section.bytes, section.size, abi->big_endian);
         !in.failed;) {
        uint64_t tag = ts_read(&in, abi->word_size), value = ts_read(&in, abi->word_size);
        has_plt |= tag == DT_JMPREL;
        if (tag == DT_BIND_NOW || (tag == DT_FLAGS && value & DF_BIND_NOW))
            return false;
    }
    return has_plt;
}

static void walk_node(struct ts_depth_node *node)
{
    if (node->file && !node->usage.calls)
        ts_stack_usage_init(&node->usage, node->file, node->entry, node->parts);
}

static void add_resolved(struct ts_call_graph *graph, uint32_t caller, uint32_t resolver,
                         const struct ts_stack_call *call)
{
    struct ts_depth_node *node = ts_depth_node(graph, resolver);
    guint known = ts_depth_node(graph, caller)->edges->len;
    walk_node(node);
    for (guint i = 0; i < node->usage.taken->len; i++) {
        const struct ts_call_target *target =
            &g_array_index(node->usage.taken, struct ts_call_target, i);
        if (target->kind == TS_TARGET_CODE)
            add_edge(graph, caller, function_node(graph, node->file, target->place), call);
    }
    if (ts_depth_node(graph, caller)->edges->len == known && caller != TS_ANY_FUNCTION)
        add_edge(graph, caller, TS_ANY_FUNCTION,
                 &(struct ts_stack_call){
                     .from = call->from, .depth = call->depth, .through_pointer = true});
}

static void add_import(struct graph_builder *builder, uint32_t caller,
                       const struct ts_stack_call *call)
{
    struct ts_call_graph *graph = builder->graph;
    const char *name = call->target.name;
    struct ts_export exported;
    for (guint i = 0; i < graph->files->len; i++) {
        struct ts_walked_file *file = graph->files->pdata[i];
        if (!ts_binary_export(file->subject->binary, name, &exported))
            continue;
        if (binds_lazily(builder->file->subject->binary))
            add_edge(graph, caller,
                     missing_node(graph, "_dl_runtime_resolve",
                                  "binds a symbol at its first call; link with -z now"),
                     call);
        if (exported.indirect)
            add_resolved(graph, caller, function_node(graph, file, exported.place), call);
        else
            add_edge(graph, caller, function_node(graph, file, exported.place), call);
        return;
    }
    uint32_t global = GPOINTER_TO_UINT(g_hash_table_lookup(builder->globals, name));
    add_edge(graph, caller,
             global ? global
                    : missing_node(graph, name, "is in another file; name that with --with"),
             call);
}

static void add_call(struct graph_builder *builder, uint32_t caller,
                     const struct ts_stack_call *call)
{
    struct ts_call_graph *graph = builder->graph;
    if (call->target.kind == TS_TARGET_IMPORT)
        add_import(builder, caller, call);
    else if (call->target.kind == TS_TARGET_ANY)
        add_edge(graph, caller, TS_ANY_FUNCTION, call);
    else if (call->target.kind == TS_TARGET_RESOLVED)
        add_resolved(graph, caller, function_node(graph, builder->file, call->target.place), call);
    else
        add_edge(graph, caller, function_node(graph, builder->file, call->target.place), call);
}

/* Startup code only tests its weak imports, and most others that are read are variables. */
static bool imports_function(const struct ts_image *image, const char *name)
{
    for (size_t i = 0; i < image->dynamic_symbols.count; i++) {
        struct ts_elf_symbol symbol = ts_elf_symbol(image->abi, &image->dynamic_symbols, i);
        if (g_str_equal(symbol.name, name))
            return (symbol.type == STT_FUNC || symbol.type == STT_GNU_IFUNC) &&
                   (symbol.binding != STB_WEAK || symbol.section);
    }
    return false;
}

static void add_taken(struct graph_builder *builder, const struct ts_call_target *target)
{
    struct ts_call_graph *graph = builder->graph;
    if (target->is_inside) {
        g_array_append_vals(builder->inside, &(struct inside_pointer){builder->file, *target}, 1);
        return;
    }
    if (target->kind == TS_TARGET_THREAD || target->kind == TS_TARGET_CODE) {
        uint32_t index = function_node(graph, builder->file, target->place);
        make_root(graph, index, target->kind == TS_TARGET_THREAD ? TS_ROOT_TASK : TS_ROOT_CALLBACK);
        /* A jump to the entry point is a restart, and only the C library calls main by pointer. */
        enum ts_root_kind root = ts_depth_node(graph, index)->root;
        if (target->kind == TS_TARGET_THREAD || root == TS_ROOT_ENTRY ||
            (root == TS_ROOT_MAIN &&
             ts_environment_of(builder->file->subject->image)->linux_system_calls) ||
            !g_hash_table_add(builder->taken, GUINT_TO_POINTER(index)))
            return;
    } else if (target->name && !g_hash_table_contains(builder->globals, target->name) &&
               !imports_function(builder->file->subject->image, target->name)) {
        return;
    }
    add_call(builder, TS_ANY_FUNCTION,
             &(struct ts_stack_call){.target = *target, .through_pointer = true});
}

static void add_taken_in_data(void *builder, const struct ts_call_target *target)
{
    add_taken(builder, target);
}

/* A pointer to code that no function reaches shows a function that was taken for part of another.
 */
static void add_missed_functions(struct graph_builder *builder, guint *next)
{
    for (; *next < builder->inside->len; ++*next) {
        struct inside_pointer pointer =
            g_array_index(builder->inside, struct inside_pointer, *next);
        const struct ts_image *image = pointer.file->subject->image;
        struct ts_place place = pointer.target.place;
        builder->file = pointer.file;
        pointer.target.is_inside = false;
        if (!ts_is_explained(pointer.file, place.address) && !ts_is_run_into(image, place) &&
            ts_outline(&pointer.file->subject->code, place, place.address + LONGEST_MISSED,
                       (struct ts_range){0})
                    .shape >= TS_SHAPE_UNCLEAR)
            add_taken(builder, &pointer.target);
    }
}

static bool is_whole_program(const struct ts_binary *binary)
{
    return !binary->relocatable && (ts_binary_elf(binary)->type == ET_EXEC ||
                                    ts_environment_of(&binary->image)->privileged ||
                                    (binary->image.entry.address && !strstr(binary->name, ".so")));
}

static void add_handler(void *context, const struct ts_vector *vector)
{
    struct graph_builder *builder = context;
    bool is_reset = builder->file->subject->abi->has_modes && vector->number == TS_RESET_VECTOR;
    make_root(builder->graph, function_node(builder->graph, builder->file, vector->handler),
              is_reset ? TS_ROOT_ENTRY : TS_ROOT_HANDLER);
}

static void add_functions(struct graph_builder *builder)
{
    struct ts_call_graph *graph = builder->graph;
    struct ts_subject *subject = builder->file->subject;
    const struct ts_image *image = subject->image;
    struct ts_function part;
    for (uint64_t cursor = 0; ts_function_next(&subject->code, &cursor, &part);) {
        if (part.stub)
            continue;
        struct ts_depth_node *node =
            ts_depth_node(graph, function_node(graph, builder->file, part.entry));
        node->parts =
            node->parts ? node->parts : g_array_new(false, false, sizeof(struct ts_range));
        g_array_append_val(node->parts, part.part);
    }
    bool is_program = is_whole_program(subject->binary);
    for (const struct ts_symbol *symbol = image->symbols;
         symbol && symbol < image->symbols + image->symbol_count; symbol++) {
        if (!symbol->global || symbol->kind > TS_SYMBOL_LABEL ||
            !ts_function_at(&subject->code, symbol->address, &part) ||
            part.entry.address != symbol->address)
            continue;
        uint32_t index = function_node(graph, builder->file, part.entry);
        if (!g_hash_table_contains(builder->globals, symbol->name))
            g_hash_table_insert(builder->globals, (void *)symbol->name, GUINT_TO_POINTER(index));
        make_root(graph, index,
                  g_str_equal(symbol->name, "main") ? TS_ROOT_MAIN
                  : is_program                      ? TS_ROOT_NONE
                                                    : TS_ROOT_EXPORT);
    }
    if (is_program && image->entry.address)
        make_root(graph, function_node(graph, builder->file, image->entry), TS_ROOT_ENTRY);
    if (ts_environment_of(image) == &ts_bare_metal)
        ts_each_vector(image, add_handler, builder);
}

char *ts_depth_reason_at(const struct ts_depth_node *node, const char *reason, uint64_t address)
{
    return g_strdup_printf("%s, at 0x%" PRIx64, reason,
                           ts_binary_shown_address(node->file->subject->binary, address, NULL));
}

/* Of an address that the entry point takes. */
static bool is_main(const struct ts_image *image, const struct ts_call_target *target)
{
    return ts_environment_of(image)->linux_system_calls && !target->is_inside &&
           (target->kind == TS_TARGET_THREAD ||
            (target->kind == TS_TARGET_CODE && imports_function(image, "__libc_start_main")));
}

static void link_node(struct graph_builder *builder, uint32_t index)
{
    struct ts_depth_node *node = ts_depth_node(builder->graph, index);
    const struct ts_stack_usage *usage = &node->usage;
    builder->file = node->file;
    walk_node(node);
    if (usage->unbounded)
        node->unbounded = ts_depth_reason_at(node, usage->unbounded, usage->unbounded_at);
    for (guint i = 0; i < usage->calls->len; i++)
        add_call(builder, index, &g_array_index(usage->calls, struct ts_stack_call, i));
    for (guint i = 0; i < usage->taken->len; i++) {
        const struct ts_call_target *target =
            &g_array_index(usage->taken, struct ts_call_target, i);
        if (node->root == TS_ROOT_ENTRY && is_main(node->file->subject->image, target)) {
            make_root(builder->graph, function_node(builder->graph, node->file, target->place),
                      TS_ROOT_MAIN);
            node->unbounded = node->unbounded
                                  ? node->unbounded
                                  : g_strdup("has the C library call main, which is listed apart");
        }
        add_taken(builder, target);
    }
}

/* Linking a node may add others. */
static void link_nodes(struct graph_builder *builder, uint32_t *next)
{
    for (; *next < builder->graph->nodes->len; ++*next)
        if (ts_depth_node(builder->graph, *next)->file)
            link_node(builder, *next);
}

static void destroy_node(void *item)
{
    struct ts_depth_node *node = item;
    ts_stack_usage_deinit(&node->usage);
    g_clear_pointer(&node->parts, g_array_unref);
    g_array_unref(node->edges);
    g_free(node->name);
    g_free(node->unbounded);
    g_free(node);
}

static void destroy_file(void *file)
{
    ts_walked_file_deinit(file);
    g_free(file);
}

struct ts_call_graph *ts_call_graph_create(const GPtrArray *binaries, unsigned own_files,
                                           GError **error)
{
    g_autoptr(ts_call_graph) graph = g_new(struct ts_call_graph, 1);
    *graph = (struct ts_call_graph){g_ptr_array_new_with_free_func(destroy_node),
                                    g_ptr_array_new_with_free_func(destroy_file), own_files,
                                    g_hash_table_new_full(hash_key, equal_keys, g_free, NULL)};
    g_autoptr(GHashTable) globals = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) inside = g_array_new(false, false, sizeof(struct inside_pointer));
    struct graph_builder builder = {graph, globals, taken, inside, NULL};
    missing_node(graph, "[pointer]", NULL);
    bool is_closed = false, loads_more = false;
    for (guint i = 0; i < binaries->len; i++) {
        const struct ts_binary *binary = binaries->pdata[i];
        g_ptr_array_add(graph->files, builder.file = g_new(struct ts_walked_file, 1));
        ts_walked_file_init(builder.file, binary);
        add_functions(&builder);
        is_closed |= is_whole_program(binary);
        loads_more |= i < own_files && imports_function(&binary->image, "dlsym");
    }
    if (!is_closed || loads_more)
        ts_depth_node(graph, TS_ANY_FUNCTION)->unbounded =
            g_strdup("may lead to another file; list its targets with --calls");
    uint32_t next = 0;
    link_nodes(&builder, &next);
    for (guint i = 0; i < graph->files->len; i++) {
        builder.file = graph->files->pdata[i];
        ts_each_pointer_in_data(builder.file, add_taken_in_data, &builder);
    }
    for (guint judged = 0; link_nodes(&builder, &next), judged < inside->len;)
        add_missed_functions(&builder, &judged);
    for (guint i = 0; i < graph->files->len; i++)
        if (!ts_subject_check_whole(((struct ts_walked_file *)graph->files->pdata[i])->subject,
                                    error))
            return NULL;
    return g_steal_pointer(&graph);
}

void ts_call_graph_destroy(struct ts_call_graph *graph)
{
    g_ptr_array_unref(graph->nodes);
    g_ptr_array_unref(graph->files);
    g_hash_table_unref(graph->indexes);
    g_free(graph);
}

const char *ts_depth_node_name(struct ts_depth_node *node)
{
    struct ts_function function;
    if (node->name)
        return node->name;
    struct ts_subject *subject = node->file->subject;
    if (!ts_function_at(&subject->code, node->entry.address, &function) ||
        !ts_range_holds(function.body, node->entry.address))
        function = (struct ts_function){.entry = node->entry, .source = TS_FROM_CODE};
    g_autofree char *name = ts_subject_name(subject, &function);
    uint64_t offset = node->entry.address - function.entry.address;
    return node->name =
               offset ? g_strdup_printf("%s+0x%" PRIx64, name, offset) : g_steal_pointer(&name);
}
