#include "symbols/demangle.h"

#include "core/base/text.h"
#include "symbols/function_names.h"

#include <glib.h>
#include <libiberty/demangle.h>
#include <setjmp.h>

/* Back references let a short symbol stand for a name of any length. D's demangler cannot be
 * stopped part way, so its symbols have a limit of their own. */
enum { MAX_NAME_LENGTH = 1 << 16, MAX_D_REFERENCES = 40 };

struct demangling {
    GString *text;
    jmp_buf too_long;
};

static void append_piece(const char *piece, size_t size, void *context)
{
    struct demangling *demangling = context;
    if (demangling->text->len + size > MAX_NAME_LENGTH)
        longjmp(demangling->too_long, 1);
    g_string_append_len(demangling->text, piece, (gssize)size);
}

static bool append_itanium_or_rust(const char *symbol, int options, GString *text)
{
    struct demangling demangling = {.text = text};
    g_autofree char *without_clone = g_strndup(symbol, strcspn(symbol, "."));
    if (setjmp(demangling.too_long))
        return false;
    /* Rust's older symbols are also valid C++ ones, with a hash as their last part. */
    if (rust_demangle_callback(symbol, DMGL_NO_OPTS, append_piece, &demangling))
        return true;
    g_string_truncate(text, 0);
    return cplus_demangle_v3_callback(without_clone, options, append_piece, &demangling);
}

static bool is_d(const char *symbol)
{
    return ts_text_after(symbol, "_D") && g_ascii_isdigit(symbol[2]);
}

static char *demangle_d(const char *symbol, bool parameters)
{
    unsigned references = 0;
    for (const char *at = symbol; *at; at++)
        references += *at == 'Q';
    char *name = references <= MAX_D_REFERENCES ? dlang_demangle(symbol, DMGL_DLANG) : NULL;
    if (name && !parameters)
        name[ts_bare_name_length(name)] = '\0';
    return name;
}

static bool is_ocaml(const char *symbol)
{
    return ts_text_after(symbol, "caml") && g_ascii_isupper(symbol[strlen("caml")]);
}

/* camlStdlib__list__$40_85 is Stdlib.list.@_85. */
static char *demangle_ocaml(const char *symbol)
{
    GString *text = g_string_new(NULL);
    for (const char *at = symbol + strlen("caml"); *at; at++) {
        if (at[0] == '_' && at[1] == '_') {
            g_string_append_c(text, '.');
            at++;
        } else if (at[0] == '$' && at[1] >= '2' && at[1] <= '7' && g_ascii_isxdigit(at[2])) {
            g_string_append_c(text, g_ascii_digit_value(at[1]) << 4 | g_ascii_xdigit_value(at[2]));
            at += 2;
        } else {
            g_string_append_c(text, *at);
        }
    }
    return g_string_free(text, FALSE);
}

/* Appends the JVM type that `at` starts with, such as [Ljava/lang/String; and returns its end. */
static const char *append_java_type(const char *at, GString *text)
{
    static const char letters[] = "BCDFIJSZ";
    static const char *const types[] = {"byte", "char", "double", "float",
                                        "int",  "long", "short",  "boolean"};
    size_t dimensions = strspn(at, "[");
    at += dimensions;
    if (*at == 'L' && strchr(at, ';')) {
        for (at++; *at != ';'; at++)
            g_string_append_c(text, *at == '/' ? '.' : *at);
    } else if (*at && strchr(letters, *at)) {
        g_string_append(text, types[strchr(letters, *at) - letters]);
    } else {
        return NULL;
    }
    while (dimensions--)
        g_string_append(text, "[]");
    return at + 1;
}

static bool is_java(const char *symbol)
{
    const char *class_end = symbol[0] == 'L' ? strchr(symbol, ';') : NULL;
    return class_end && strchr(class_end, '(');
}

/* As JVMTI agents write a method: Ljava/lang/String;indexOf(II)I. */
static char *demangle_java(const char *symbol)
{
    g_autoptr(GString) text = g_string_new(NULL);
    const char *method = append_java_type(symbol, text), *at = strchr(method, '(') + 1;
    g_string_append_len(g_string_append_c(text, '.'), method, at - method);
    while (at && *at != ')') {
        at = append_java_type(at, text);
        if (at && *at != ')')
            g_string_append(text, ", ");
    }
    return at ? g_strconcat(text->str, ")", NULL) : NULL;
}

static bool is_itanium_or_rust(const char *symbol)
{
    return ts_text_after(symbol, "_Z") || ts_text_after(symbol, "_R");
}

bool ts_is_mangled(const char *symbol)
{
    return is_itanium_or_rust(symbol) || is_d(symbol) || is_ocaml(symbol) || is_java(symbol);
}

/* NULL if it is no such symbol. Java's methods are told apart by nothing but their parameters. */
static char *demangle(const char *symbol, bool parameters)
{
    if (is_d(symbol))
        return demangle_d(symbol, parameters);
    if (is_ocaml(symbol))
        return demangle_ocaml(symbol);
    if (is_java(symbol))
        return demangle_java(symbol);
    if (!is_itanium_or_rust(symbol))
        return NULL;
    g_autoptr(GString) text = g_string_new(NULL);
    int options = parameters ? DMGL_PARAMS | DMGL_RET_DROP : DMGL_NO_OPTS;
    return append_itanium_or_rust(symbol, options, text) ? g_strdup(text->str) : NULL;
}

/* Cuts off what compilers add to the name of a copy of a function, or of its cold part. NAME.part.0
 * stays: NAME calls it, which would otherwise read as recursion. */
static void cut_suffixes(char *name)
{
    static const char *const suffixes[] = {".cold", ".isra",   ".constprop",   ".lto_priv",
                                           ".llvm", ".__uniq", ".specialized", ".localalias"};
    for (char *dot = name + (*name != '\0'); (dot = strchr(dot, '.'));) {
        const char *rest = NULL;
        for (unsigned i = 0; !rest && i < G_N_ELEMENTS(suffixes); i++)
            rest = ts_text_after(dot, suffixes[i]);
        while (rest && rest[0] == '.' && g_ascii_isdigit(rest[1]))
            rest += 1 + strspn(rest + 1, G_CSET_DIGITS);
        if (rest && (!*rest || *rest == '.'))
            memmove(dot, rest, strlen(rest) + 1);
        else
            dot++;
    }
}

static char *name_of(const char *symbol, bool parameters)
{
    const char *version = *symbol ? strchr(symbol + 1, '@') : NULL;
    g_autofree char *name = version ? g_strndup(symbol, version - symbol) : g_strdup(symbol);
    cut_suffixes(name);
    return demangle(name, parameters) ?: g_steal_pointer(&name);
}

char *ts_plain_name(const char *symbol)
{
    return name_of(symbol, false);
}

char *ts_full_name(const char *symbol)
{
    return name_of(symbol, true);
}

char *ts_ada_name(const char *symbol)
{
    g_autofree char *name = ts_plain_name(symbol);
    bool is_ada = ts_text_after(name, "_ada_") || (g_ascii_islower(*name) && strstr(name, "__"));
    g_autofree char *decoded = is_ada ? ada_demangle(name, DMGL_GNAT) : NULL;
    if (!decoded || *decoded == '<') /* That is how it marks a name that it does not know. */
        return g_steal_pointer(&name);
    const char *last = g_strrstr(name, "__");
    if (last && g_ascii_isdigit(last[2]))
        return g_strdup_printf("%s [%.*s]", decoded, (int)strspn(last + 2, G_CSET_DIGITS),
                               last + 2);
    return g_steal_pointer(&decoded);
}

char *ts_generated_name(const char *text)
{
    return demangle(text, true) ?: g_strdup(text);
}
