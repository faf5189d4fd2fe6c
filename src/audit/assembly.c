#include "audit/assembly.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct scanner {
    struct ts_assembly *assembly;
    const char *comment;
    bool preprocessed;
    size_t at;
    unsigned line, depth;
    size_t line_start; /* While only labels have come on this line. Otherwise SIZE_MAX. */
    size_t unended;    /* The latest statement, while nothing has followed it; or SIZE_MAX. */
    unsigned nesting;  /* Of .macro and .rept. */
    size_t definition; /* As in ts_statement. */
};

static char peek(const struct scanner *scanner, size_t ahead)
{
    size_t at = scanner->at + ahead;
    return at < scanner->assembly->size ? scanner->assembly->text[at] : '\n';
}

static bool at_end(const struct scanner *scanner)
{
    return scanner->at >= scanner->assembly->size;
}

static bool sees(const struct scanner *scanner, const char *text)
{
    for (size_t i = 0; text[i]; i++)
        if (scanner->at + i >= scanner->assembly->size || peek(scanner, i) != text[i])
            return false;
    return true;
}

static void advance(struct scanner *scanner, size_t count)
{
    for (; count && !at_end(scanner); count--)
        scanner->line += scanner->assembly->text[scanner->at++] == '\n';
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\f' || c == '\v';
}

static bool is_word(char c)
{
    return g_ascii_isalnum(c) || c == '_' || c == '.' || c == '$' || (unsigned char)c >= 0x80;
}

static bool skip_continuation(struct scanner *scanner)
{
    size_t length = sees(scanner, "\\\n") ? 2 : sees(scanner, "\\\r\n") ? 3 : 0;
    advance(scanner, scanner->preprocessed ? length : 0);
    return scanner->preprocessed && length;
}

static bool skip_block_comment(struct scanner *scanner)
{
    if (!sees(scanner, "/*"))
        return false;
    for (advance(scanner, 2); !at_end(scanner) && !sees(scanner, "*/");)
        advance(scanner, 1);
    advance(scanner, 2);
    return true;
}

/* A string, or a character, which may be 'c or 'c'. */
static bool skip_quoted(struct scanner *scanner)
{
    char quote = peek(scanner, 0);
    if (quote != '"' && quote != '\'')
        return false;
    advance(scanner, 1);
    for (bool more = true; more && peek(scanner, 0) != '\n'; more = quote == '"') {
        if (peek(scanner, 0) == '"' && quote == '"')
            break;
        advance(scanner, peek(scanner, 0) == '\\' ? 2 : 1);
    }
    advance(scanner, peek(scanner, 0) == quote);
    return true;
}

/* The preprocessor takes its own comments out of the assembler's. */
static void skip_line(struct scanner *scanner)
{
    bool sees_blocks = scanner->preprocessed;
    while (peek(scanner, 0) != '\n') {
        sees_blocks &= !sees(scanner, "//");
        if (!skip_continuation(scanner) &&
            !(sees_blocks && (skip_block_comment(scanner) || skip_quoted(scanner))))
            advance(scanner, 1);
    }
}

static bool sees_line_comment(const struct scanner *scanner)
{
    /* Where # starts comments, // is a division, and otherwise a comment too. */
    return sees(scanner, scanner->comment) ||
           (sees(scanner, "//") && (scanner->preprocessed || scanner->comment[0] != '#'));
}

/* Returns where its text ends. The arguments of a preprocessor macro may span lines. */
static size_t skip_statement(struct scanner *scanner)
{
    size_t end = scanner->at;
    for (unsigned open = 0; !at_end(scanner);) {
        char c = peek(scanner, 0);
        if (skip_continuation(scanner) || skip_block_comment(scanner))
            continue;
        if (sees_line_comment(scanner) && open) {
            skip_line(scanner);
            continue;
        }
        if (!open && (c == '\n' || c == ';' || sees_line_comment(scanner)))
            break;
        if (scanner->preprocessed)
            open += (c == '(') - (c == ')' && open);
        if (sees(scanner, "\\@"))
            advance(scanner, 2);
        else if (!skip_quoted(scanner))
            advance(scanner, 1);
        if (!is_blank(c) && c != '\n')
            end = scanner->at;
    }
    return end;
}

static bool skip_label(struct scanner *scanner)
{
    struct scanner ahead = *scanner;
    if (peek(&ahead, 0) != '"' || !skip_quoted(&ahead))
        while (is_word(peek(&ahead, 0)) || (ahead.nesting && peek(&ahead, 0) == '\\'))
            advance(&ahead, sees(&ahead, "\\()") ? 3 : sees(&ahead, "\\@") ? 2 : 1);
    /* A preprocessor macro often makes the name: L(loop): */
    if (ahead.preprocessed && ahead.at > scanner->at && peek(&ahead, 0) == '(') {
        do
            advance(&ahead, 1);
        while (is_word(peek(&ahead, 0)));
        advance(&ahead, peek(&ahead, 0) == ')');
    }
    while (ahead.at > scanner->at && is_blank(peek(&ahead, 0)))
        advance(&ahead, 1);
    if (ahead.at == scanner->at || peek(&ahead, 0) != ':')
        return false;
    advance(&ahead, 1);
    *scanner = ahead;
    return true;
}

static size_t word_length(const struct ts_assembly *assembly, size_t at)
{
    size_t length = 0;
    while (at + length < assembly->size && is_word(assembly->text[at + length]))
        length++;
    return length;
}

static size_t past_blanks(const struct ts_assembly *assembly, size_t at)
{
    while (at < assembly->size && is_blank(assembly->text[at]))
        at++;
    return at;
}

static bool word_is(const struct ts_assembly *assembly, size_t at, const char *word, bool is_prefix)
{
    size_t length = strlen(word), found = word_length(assembly, at);
    return (is_prefix ? found >= length : found == length) &&
           g_ascii_strncasecmp(assembly->text + at, word, length) == 0;
}

/* From IF to CLOSES, in the order of the kinds of statement. */
enum role { OTHER, IF, ELSE, ENDIF, OPENS, CLOSES, END, DEFINES, IGNORED };

static enum role role_of(const struct ts_assembly *assembly, size_t at)
{
    static const struct {
        const char *word;
        bool is_prefix;
        enum role role;
    } directives[] =
        {
            {".macro", false, OPENS}, {".rept", false, OPENS},  {".rep", false, OPENS},
            {".irp", true, OPENS},    {".endm", false, CLOSES}, {".endmacro", false, CLOSES},
            {".endr", false, CLOSES}, {".if", true, IF},        {".else", true, ELSE},
            {".endif", false, ENDIF}, {".endc", false, ENDIF},  {".end", false, END},
        },
      hashed[] = {
          {"if", false, IF},         {"ifdef", false, IF},       {"ifndef", false, IF},
          {"else", false, ELSE},     {"elif", true, ELSE},       {"endif", false, ENDIF},
          {"include", false, OTHER}, {"define", false, DEFINES},
      };
    bool has_hash = assembly->text[at] == '#';
    size_t word = has_hash ? past_blanks(assembly, at + 1) : at;
    for (size_t i = 0; i < (has_hash ? G_N_ELEMENTS(hashed) : G_N_ELEMENTS(directives)); i++) {
        __auto_type row = has_hash ? &hashed[i] : &directives[i];
        if (word_is(assembly, word, row->word, row->is_prefix))
            return row->role;
    }
    return has_hash ? IGNORED : OTHER;
}

static void add_statement(struct scanner *scanner, struct ts_statement statement, enum role role)
{
    GArray *statements = scanner->assembly->statements;
    if (role == END && !scanner->nesting && !scanner->depth)
        scanner->assembly->size = statement.start;
    if (role >= END)
        return;
    if (role != OTHER)
        statement.kind = TS_STATEMENT_IF + (role - IF);
    scanner->depth -= (role == ELSE || role == ENDIF) && scanner->depth;
    scanner->nesting -= role == CLOSES && scanner->nesting;
    statement.depth = scanner->depth;
    statement.nesting = scanner->nesting;
    statement.definition = scanner->nesting ? scanner->definition : 0;
    if (role == OPENS && !scanner->nesting)
        scanner->definition = statements->len + 1;
    scanner->depth += role == IF || role == ELSE;
    scanner->nesting += role == OPENS;
    scanner->unended = statements->len;
    g_array_append_val(statements, statement);
}

/* `#define SAVE push %rbx; push %rbp` has a place for directives between its statements. */
static void add_separators(struct scanner *scanner, size_t start, size_t end)
{
    struct scanner inner = *scanner;
    GArray *statements = scanner->assembly->statements;
    size_t definition = statements->len + 1;
    unsigned open = 0;
    for (inner.at = start; inner.at < end && !sees(&inner, "//");) {
        char c = peek(&inner, 0);
        if (skip_block_comment(&inner) || skip_quoted(&inner))
            continue;
        open += (c == '(') - (c == ')' && open);
        struct ts_statement separator = {inner.at,       inner.at,
                                         SIZE_MAX,       SIZE_MAX,
                                         scanner->depth, scanner->nesting + 1,
                                         definition,     TS_STATEMENT_SEPARATOR};
        if (c == ';' && !open)
            g_array_append_val(statements, separator);
        advance(&inner, 1);
    }
}

static void scan_statement(struct scanner *scanner)
{
    struct ts_statement statement = {
        .start = scanner->at, .line_start = scanner->line_start, .next_line = SIZE_MAX};
    enum role role = OTHER;
    if (peek(scanner, 0) == '#') {
        /* To the assembler it starts a comment, on every target. */
        skip_line(scanner);
        statement.end = scanner->at;
        if (!scanner->preprocessed || scanner->line_start == SIZE_MAX ||
            past_blanks(scanner->assembly, scanner->line_start) != statement.start)
            return;
        role = role_of(scanner->assembly, statement.start);
        if (role == DEFINES)
            add_separators(scanner, statement.start, statement.end);
    } else if (skip_label(scanner)) {
        statement.kind = TS_STATEMENT_LABEL;
        statement.end = scanner->at;
    } else {
        role = role_of(scanner->assembly, statement.start);
        statement.end = skip_statement(scanner);
    }
    if (statement.kind != TS_STATEMENT_LABEL)
        scanner->line_start = SIZE_MAX;
    scanner->unended = SIZE_MAX;
    add_statement(scanner, statement, role);
}

static void scan(struct scanner *scanner)
{
    while (!at_end(scanner)) {
        char c = peek(scanner, 0);
        unsigned line = scanner->line;
        if (c == '\n') {
            advance(scanner, 1);
            scanner->line_start = scanner->at;
            if (scanner->unended != SIZE_MAX)
                g_array_index(scanner->assembly->statements, struct ts_statement, scanner->unended)
                    .next_line = scanner->at;
            scanner->unended = SIZE_MAX;
        } else if (is_blank(c) || c == ';') {
            advance(scanner, 1);
        } else if (skip_continuation(scanner) || skip_block_comment(scanner)) {
            scanner->line_start = line == scanner->line ? scanner->line_start : SIZE_MAX;
        } else if (c != '#' && sees_line_comment(scanner)) {
            skip_line(scanner);
        } else {
            scan_statement(scanner);
        }
    }
}

static char *find_indent(const struct ts_assembly *assembly)
{
    for (size_t i = 0; i < assembly->statements->len; i++) {
        const struct ts_statement *statement = ts_statement(assembly, i);
        if (statement->kind == TS_STATEMENT_PLAIN && !statement->nesting &&
            statement->line_start < statement->start &&
            past_blanks(assembly, statement->line_start) == statement->start)
            return g_strndup(assembly->text + statement->line_start,
                             statement->start - statement->line_start);
    }
    return g_strdup("\t");
}

void ts_assembly_init(struct ts_assembly *assembly, const char *text, size_t size,
                      const char *comment, bool preprocessed)
{
    const char *newline = size ? memchr(text, '\n', size) : NULL;
    *assembly = (struct ts_assembly){
        .text = text,
        .size = size,
        .whole_size = size,
        .statements = g_array_new(FALSE, FALSE, sizeof(struct ts_statement)),
        .newline = newline && newline > text && newline[-1] == '\r' ? "\r\n" : "\n",
    };
    struct scanner scanner = {assembly, comment, preprocessed, .line = 1, .unended = SIZE_MAX};
    if (sees(&scanner, BYTE_ORDER_MARK))
        assembly->start = scanner.line_start = scanner.at = strlen(BYTE_ORDER_MARK);
    scan(&scanner);
    if (scanner.unended != SIZE_MAX)
        g_array_index(assembly->statements, struct ts_statement, scanner.unended).next_line =
            assembly->size;
    assembly->indent = find_indent(assembly);
}

void ts_assembly_deinit(struct ts_assembly *assembly)
{
    g_clear_pointer(&assembly->statements, g_array_unref);
    g_clear_pointer(&assembly->indent, g_free);
}

bool ts_statement_is(const struct ts_assembly *assembly, size_t index, const char *word)
{
    const struct ts_statement *statement = ts_statement(assembly, index);
    return statement->kind == TS_STATEMENT_PLAIN &&
           word_is(assembly, statement->start, word, g_str_has_suffix(word, "_"));
}

char *ts_statement_name(const struct ts_assembly *assembly, size_t index)
{
    const struct ts_statement *statement = ts_statement(assembly, index);
    size_t at = statement->start;
    if (statement->kind == TS_STATEMENT_LABEL)
        return g_strchomp(g_strndup(assembly->text + at, statement->end - 1 - at));
    at = past_blanks(assembly, at + word_length(assembly, at));
    return g_strndup(assembly->text + at, word_length(assembly, at));
}

char *ts_statement_included(const struct ts_assembly *assembly, size_t index)
{
    const struct ts_statement *statement = ts_statement(assembly, index);
    if (statement->kind != TS_STATEMENT_PLAIN || statement->line_start == SIZE_MAX ||
        statement->next_line == SIZE_MAX ||
        past_blanks(assembly, statement->line_start) != statement->start)
        return NULL;
    bool has_hash = assembly->text[statement->start] == '#';
    size_t at = past_blanks(assembly, statement->start + has_hash);
    if (!word_is(assembly, at, has_hash ? "include" : ".include", false))
        return NULL;
    at = past_blanks(assembly, at + word_length(assembly, at));
    const char *name = assembly->text + at + 1;
    const char *end =
        at < statement->end && name[-1] == '"' ? memchr(name, '"', statement->end - at - 1) : NULL;
    return end ? g_strndup(name, end - name) : NULL;
}
