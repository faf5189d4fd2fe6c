/* The writers behind the table of formats. */
#pragma once

#include "formats/options.h"
#include "profile/compare.h"

#include <stdio.h>

typedef bool ts_writer(const struct ts_profile *profile, const struct ts_write_options *options,
                       FILE *out, GError **error);

typedef void ts_difference_writer(const struct ts_comparison *comparison, double min_percent,
                                  FILE *out);

ts_writer ts_write_text, ts_write_tree, ts_write_graph, ts_write_annotate, ts_write_json,
    ts_write_folded, ts_write_html, ts_write_svg, ts_write_dot, ts_write_pprof, ts_write_callgrind;

ts_difference_writer ts_write_text_difference, ts_write_json_difference, ts_write_folded_difference,
    ts_write_html_difference, ts_write_svg_difference;
