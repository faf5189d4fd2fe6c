/* A GNU assembler source, cut into statements, and changes to it. It knows no instructions: it only
 * finds the places where a directive can go. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum ts_statement_kind {
    TS_STATEMENT_PLAIN, /* An instruction, a directive or a use of a macro. */
    TS_STATEMENT_LABEL,
    TS_STATEMENT_IF, /* .if or #if, in any form. */
    TS_STATEMENT_ELSE,
    TS_STATEMENT_ENDIF,
    TS_STATEMENT_OPENER,    /* .macro, .rept or .irp */
    TS_STATEMENT_CLOSER,    /* .endm or .endr */
    TS_STATEMENT_SEPARATOR, /* A semicolon in a #define. It has no text, and no place before it. */
};

/* One in a macro or a .rept is listed once, however often it is assembled. */
struct ts_statement {
    size_t start, end;
    size_t line_start; /* Of its line, if only labels come before it there. Otherwise SIZE_MAX. */
    size_t next_line;  /* The start of the next line, if it ends its own. Otherwise SIZE_MAX. */
    unsigned depth;    /* How many conditionals it is inside. */
    unsigned nesting;  /* How many macros and repeats. Their openers and closers are outside. */
    size_t definition; /* 1 + the index of the outermost of those's opener, or 0. */
    enum ts_statement_kind kind;
};

struct ts_assembly {
    const char *text;
    size_t start; /* Past a byte order mark. */
    size_t size;  /* Without what follows .end. */
    size_t whole_size;
    GArray *statements;
    const char *newline;
    char *indent; /* As the file's first indented statement has it. */
};

/* `text` must outlive the result. `comment` starts a comment to the end of the line, and
 * `preprocessed` says whether the C preprocessor reads the file first. */
void ts_assembly_init(struct ts_assembly *assembly, const char *text, size_t size,
                      const char *comment, bool preprocessed);
void ts_assembly_deinit(struct ts_assembly *assembly);

static inline const struct ts_statement *ts_statement(const struct ts_assembly *assembly,
                                                      size_t index)
{
    return &g_array_index(assembly->statements, struct ts_statement, index);
}

/* Whether its first word is `word`, in either case. A word that ends in `_` is only a prefix. */
bool ts_statement_is(const struct ts_assembly *assembly, size_t index, const char *word);

/* A label's name, or a directive's first operand. The caller frees it. */
char *ts_statement_name(const struct ts_assembly *assembly, size_t index);

/* If it is `#include "NAME"` or `.include "NAME"` on a line of its own, NAME. Otherwise NULL. */
char *ts_statement_included(const struct ts_assembly *assembly, size_t index);
