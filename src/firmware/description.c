#include "firmware/description.h"

struct description_parser {
    const struct ts_abi *abi;
    char *(*include)(void *context, const char *name);
    void *context;
    GArray *registers;
    uint32_t next_number;
    unsigned files;
};

static bool parse(struct description_parser *parser, const char *xml, GError **error);

static const char *attribute(const char **names, const char **values, const char *name)
{
    for (; *names; names++, values++)
        if (g_str_equal(*names, name))
            return *values;
    return NULL;
}

static bool add_register(struct description_parser *parser, const char **names, const char **values,
                         GError **error)
{
    enum { MAX_BITS = 1 << 16, MAX_NUMBER = 1 << 20 };
    const char *name = attribute(names, values, "name"),
               *bits = attribute(names, values, "bitsize");
    const char *stated = attribute(names, values, "regnum");
    guint64 size, number = parser->next_number;
    if (!name || !bits || !g_ascii_string_to_unsigned(bits, 10, 1, MAX_BITS, &size, NULL) ||
        (stated && !g_ascii_string_to_unsigned(stated, 10, 0, MAX_NUMBER, &number, NULL)))
        return ts_fail(error, "a register lacks a name, a size or a number");
    if (parser->registers->len == TS_MAX_DESCRIBED_REGISTERS)
        return ts_fail(error, "it has over %d registers", TS_MAX_DESCRIBED_REGISTERS);
    struct ts_described_register described = {(uint32_t)number, (uint32_t)(size + 7) / 8,
                                              (int16_t)ts_target_register_named(parser->abi, name)};
    g_array_append_val(parser->registers, described);
    parser->next_number = described.number + 1;
    return true;
}

static bool add_file(struct description_parser *parser, const char *name, GError **error)
{
    if (++parser->files > TS_MAX_DESCRIPTION_FILES)
        return ts_fail(error, "it has over %d files", TS_MAX_DESCRIPTION_FILES);
    g_autofree char *xml = name ? parser->include(parser->context, name) : NULL;
    return xml ? parse(parser, xml, error) : ts_fail(error, "a file that it includes is missing");
}

static void start_element(GMarkupParseContext *context, const char *element, const char **names,
                          const char **values, void *data, GError **error)
{
    struct description_parser *parser = data;
    (void)context;
    if (g_str_equal(element, "reg"))
        add_register(parser, names, values, error);
    else if (g_str_equal(element, "xi:include"))
        add_file(parser, attribute(names, values, "href"), error);
}

static bool parse(struct description_parser *parser, const char *xml, GError **error)
{
    static const GMarkupParser callbacks = {.start_element = start_element};
    g_autoptr(GMarkupParseContext) context =
        g_markup_parse_context_new(&callbacks, 0, parser, NULL);
    return g_markup_parse_context_parse(context, xml, -1, error) &&
           g_markup_parse_context_end_parse(context, error);
}

GArray *ts_parse_description(const struct ts_abi *abi, const char *xml,
                             char *(*include)(void *context, const char *name), void *context,
                             GError **error)
{
    g_autoptr(GArray) registers = g_array_new(false, false, sizeof(struct ts_described_register));
    struct description_parser parser = {abi, include, context, .registers = registers};
    return parse(&parser, xml, error) ? g_steal_pointer(&registers) : NULL;
}
