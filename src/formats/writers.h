/* The writers behind the table of formats. */
#pragma once

#include "formats/formats.h"

ts_writer ts_write_text, ts_write_tree, ts_write_graph, ts_write_annotate, ts_write_json,
    ts_write_folded, ts_write_html, ts_write_svg, ts_write_dot, ts_write_pprof, ts_write_callgrind;

ts_difference_writer ts_write_text_difference, ts_write_json_difference, ts_write_folded_difference,
    ts_write_html_difference, ts_write_svg_difference;
