/* The first byte chooses the dialect. Statements must be in order, and adding directives beside all
 * of them must lose nothing of the text. */
#include "audit/edits.h"

static bool holds_in_order(const GString *whole, const char *part, size_t size)
{
    size_t found = 0;
    for (size_t i = 0; i < whole->len && found < size; i++)
        found += whole->str[i] == part[found];
    return found == size;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static const char *const comments[] = {"#", "@", "//"};
    if (!size)
        return 0;
    struct ts_assembly assembly;
    ts_assembly_init(&assembly, (const char *)bytes + 1, size - 1, comments[bytes[0] / 2 % 3],
                     bytes[0] & 1);
    g_autoptr(GArray) edits = ts_edits_create();
    for (size_t i = 0, end = 0; i < assembly.statements->len; i++) {
        const struct ts_statement *statement = ts_statement(&assembly, i);
        g_assert_true(end <= statement->start && statement->start <= statement->end &&
                      statement->end < size);
        end = statement->end;
        g_free(ts_statement_name(&assembly, i));
        g_free(ts_statement_included(&assembly, i));
        ts_edit_before(edits, &assembly, i, "before");
        ts_edit_after(edits, &assembly, i, "after");
    }
    g_autoptr(GString) added = ts_edits_apply(edits, &assembly);
    g_assert_true(holds_in_order(added, assembly.text, size - 1));
    for (size_t i = 0; i < assembly.statements->len; i++)
        ts_edit_remove(edits, &assembly, i);
    g_string_free(ts_edits_apply(edits, &assembly), TRUE);
    ts_assembly_deinit(&assembly);
    return 0;
}
