#include "audit/fix.h"

#include "core/isa/assembler.h"

void ts_fix_result_deinit(struct ts_fix_result *result)
{
    g_bytes_unref(result->output);
    if (result->report)
        g_string_free(result->report, TRUE);
}

void ts_fix_report(GString *report, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = ts_printable_format(format, arguments);
    va_end(arguments);
    g_string_append_printf(report, "%s\n", line);
}

void ts_fix_report_unfollowed(GString *report, const struct ts_abi *abi)
{
    if (abi->assembler->unfollowed_registers)
        ts_fix_report(report, "New tables do not say where %s are saved.",
                      abi->assembler->unfollowed_registers);
}
