/* The words that stand for a missing value. */
#ifndef BNND_SERVER_TABLES_MISSING_WORDS_H
#define BNND_SERVER_TABLES_MISSING_WORDS_H

#include "server/tables/options.h"
#include "server/tables/span.h"

/* Whether a cell is empty, or is a word such as NA, or one that the option `missing` lists. */
bool cell_is_missing(const table_settings *settings, span cell);

/* Whether a cell counts as missing in a column of numbers or dates. "None" and "-" do, but in a
 * category they are levels. */
bool cell_is_placeholder(span cell);

#endif
