/* Compares a file's unwind tables and symbols with its code. */
#pragma once

#include "audit/subject.h"

enum ts_finding_kind { TS_FINDING_MISSING, TS_FINDING_WRONG, TS_FINDING_SYMBOL };

struct ts_finding {
    uint64_t address;
    const struct ts_function *function;
    enum ts_finding_kind kind;
    enum ts_rule_source table; /* The one that is wrong. */
    struct ts_step culprit;    /* The instruction to show, if it has a length. */
    char *detail;
};

/* An array of struct ts_finding, which frees their details. */
GArray *ts_findings_create(void);

/* Takes `detail`. */
struct ts_finding *ts_findings_add(GArray *findings, const struct ts_body *body,
                                   enum ts_finding_kind kind, uint64_t address, char *detail);

struct ts_check_counts {
    size_t functions, instructions;
    size_t unproved_functions, unproved_instructions;
    size_t toolchain_functions; /* Start-up code and stubs, which no user can change. */
};

/* The findings, by address. Adds to `counts`. */
GArray *ts_check(struct ts_subject *subject, struct ts_check_counts *counts);

/* Its two halves, for one function that is proved. The first returns how many instructions it could
 * not judge. */
size_t ts_check_tables(struct ts_subject *subject, const struct ts_body *body, GArray *findings);
void ts_check_symbol(struct ts_subject *subject, const struct ts_body *body, GArray *findings);

/* The part of ts_check_tables that is about vector registers, for CFI that is otherwise right. */
void ts_check_vectors(struct ts_subject *subject, const struct ts_body *body, GArray *findings);

/* Where .size should say that a function ends. */
uint64_t ts_body_end(struct ts_subject *subject, const struct ts_body *body);
