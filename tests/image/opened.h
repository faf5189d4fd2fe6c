/* A file's image, made by the core alone. */
#pragma once

#include "base/reserve.h"
#include "core/image/elf.h"
#include "core/image/tables.h"

#include <glib.h>

struct opened {
    GMappedFile *mapping;
    struct ts_arenas arenas;
    struct ts_elf elf;
    struct ts_image image;
    struct ts_tables *tables;
};

/* Fails the test if it cannot. */
void opened_init(struct opened *file, const char *path);
void opened_deinit(struct opened *file);
