/* The writers behind the table of formats. */
#pragma once

#include "formats/formats.h"

ts_writer ts_write_text, ts_write_tree, ts_write_graph, ts_write_annotate, ts_write_json,
    ts_write_folded, ts_write_html, ts_write_svg, ts_write_dot, ts_write_pprof, ts_write_callgrind;

/* A name as a folded stack holds it: printable, with ":" for ";". The caller frees it. */
char *ts_folded_name(const char *name);
