/* See server/tables/csv_sample.h. */
#include "server/tables/csv_sample.h"

#include "bnnd/util.h"
#include "server/tables/dates.h"
#include "server/tables/missing_words.h"
#include "server/tables/numbers.h"

#include <math.h>
#include <xxhash.h>

enum { LONGEST_SYMBOL = 5, LONG_SCALE = 6 };

static bool is_number(span cell) {
    return number_inspect(cell, &(unsigned){0}) || number_is_bound(cell);
}

bool cell_is_value(span cell) {
    return is_number(cell) || date_parse(cell, &(written_date){0});
}

/* Whether a word contains another delimiter, which suggests that the line was split in the wrong
 * places. If the delimiter is a semicolon, tab or pipe, a comma followed by a space is just
 * prose. */
static bool is_missplit(span cell, int delimiter) {
    const bool is_prose =
        delimiter && strchr(";\t|", delimiter) && memmem(cell.at, span_size(cell), ", ", 2);
    for (const char *other = is_prose ? ";\t|" : ",;\t|"; *other; other++)
        if (*other != delimiter && span_has(cell, *other))
            return true;
    return false;
}

/* Whether a whole line has wide gaps. Space-aligned columns with blank cells give ragged rows, and
 * must not be mistaken for a single column of words. */
static bool is_aligned(span cell, int delimiter) {
    return delimiter == DELIMITER_NONE && memmem(cell.at, span_size(cell), "  ", 2);
}

static bool could_be_unit(span cell) {
    for (const char *at = cell.at; at < cell.end; at++)
        if (strchr("([/%^", *at))
            return true;
    return span_size(cell) <= LONGEST_SYMBOL;
}

/* Whether the cells are numbers that name columns: 0, 1, 2, as pandas writes for an array; years in
 * order; or a long, even scale such as of wavelengths. The headings of labels may come first. */
static bool counts_columns(const row_reader *reader) {
    double first = 0, last = 0, step = 0;
    int counted = 0;
    bool labelled = false, even = true, whole = true;
    for (int c = 0; c < MIN(reader->used, SAMPLE_CELLS); c++) {
        double number;
        unsigned marks = 0;
        if (!number_plain(reader->cells[c], &number, &marks)) {
            if (counted > 0)
                return false;
            labelled |= span_size(reader->cells[c]) > 0;
            continue;
        }

        first = counted == 0 ? number : first;
        step = counted == 1 ? number - first : step;
        if (counted++ > 0 && (number - last) * step <= 0)
            return false;
        even &= counted < 3 || fabs(number - last - step) <= 0.1 * fabs(step);
        whole &= !marks;
        last = number;
    }

    const bool are_years = whole && fmin(first, last) >= 1800 && fmax(first, last) <= 2100 &&
                           (counted > 2 || fabs(step) == 1);
    const bool are_positions = whole && first == 0 && step == 1 && even && !labelled;
    return reader->used > 2 &&
           (are_years || are_positions || (even && counted >= LONG_SCALE && first >= 100));
}

/* Adds a cell that is no value and is not missing to its row, and returns its quality. */
static double describe_word(const row_reader *reader, int c, sampled_row *row) {
    const span cell = reader->cells[c];
    const int delimiter = reader->dialect.delimiter;
    const bool missplit =
        is_missplit(cell, delimiter) && (!reader->quoted[c] || span_has(cell, '"'));
    row->words |= UINT64_C(1) << c;
    row->symbols |= (uint64_t)could_be_unit(cell) << c;
    row->bracketed |= (uint64_t)(*cell.at == '(' || *cell.at == '[') << c;
    row->single_quoted |= (uint64_t)(*cell.at == '\'' && !reader->quoted[c]) << c;
    row->letters += (int)MIN(span_size(cell), 1000);
    row->has_missplit_cell |= missplit;
    return missplit ? -0.5 : is_aligned(cell, delimiter) ? 0 : 0.6;
}

/* A placeholder such as "none" can be a column's name, so in the first row it may be a word. */
static void describe_row(const row_reader *reader, const table_settings *settings, bool is_first,
                         sampled_row *row) {
    *row = (sampled_row){.start = reader->start,
                         .line = reader->line,
                         .count = reader->count,
                         .used = reader->used,
                         .first = NAN,
                         .counts_columns = counts_columns(reader),
                         .after_blank = reader->after_blank};

    const char *comma = memchr(reader->start, ',', reader->rest.at - reader->start);
    row->is_spaced = reader->dialect.delimiter == ',' && comma && !reader->quoted[0] &&
                     span_starts((span){comma, reader->rest.at}, ", ");

    uint64_t placeholders = 0;
    const int cells = MIN(reader->count, SAMPLE_CELLS);
    for (int c = 0; c < cells; c++) {
        const span cell = reader->cells[c];
        const uint64_t bit = UINT64_C(1) << c;
        double number, quality = 1;
        unsigned marks = 0;
        const bool is_plain = number_plain(cell, &number, &marks);
        if (is_plain && c == 0)
            row->first = number;
        row->filled |= span_size(cell) > 0 ? bit : 0;
        row->hashes[c] = (uint32_t)XXH3_64bits(cell.at, span_size(cell));

        if (is_plain || is_number(cell)) {
            row->values |= bit;
        } else if (date_parse(cell, &(written_date){0})) {
            row->values |= bit;
            row->dates |= bit;
        } else if (!cell_is_missing(settings, cell)) {
            quality = describe_word(reader, c, row);
            placeholders |= cell_is_placeholder(cell) ? bit : 0;
        }

        if (!is_plain || !marks)
            row->names_a_feature = row->names_a_feature || fit_reads_column(settings, cell);
        row->quality += quality / cells;
    }
    if (!is_first || row->values)
        row->words &= ~placeholders;
}

static void find_usual_width(row_sample *sample) {
    int most = 0;
    for (int i = 0; i < sample->count; i++) {
        const int width = sample->rows[i].count;
        if (width < 2 && sample->dialect.delimiter != DELIMITER_NONE &&
            !sample->dialect.sheet.width)
            continue;

        int alike = 0, used = 0, filled = 0;
        for (int j = 0; j < sample->count; j++) {
            if (sample->rows[j].count != width)
                continue;
            alike++;
            used = MAX(used, sample->rows[j].used);
            filled = MAX(filled, count_cells(sample->rows[j].filled));
        }
        if (alike < most)
            continue; /* a tie goes to the later row: titles come first */

        most = alike;
        sample->width = width;
        sample->used = used;
        sample->filled = filled;
    }
}

/* Reads a row. If it opens with "# ", it is read again without that, since NumPy writes its header
 * as a comment. But "# of rooms" is a name. */
static bnnd_status read_uncommented(row_reader *reader, bool *is_comment, bnnd_error *err) {
    const bnnd_status status = row_reader_next(reader, err);
    *is_comment = false;
    if (status == BNND_OK && reader->count == 0)
        return BNND_OK;

    span text = {reader->start, reader->rest.end};
    *is_comment = span_starts(text, "#") && reader->count == 1;
    if (span_starts(text, "# of ") || !span_take(&text, "# "))
        return status;

    *is_comment = true;
    if (span_size(span_trim(take_line(&(span){text.at, text.end}))) == 0)
        return status;

    /* A comment is one line, whatever quotes it holds. */
    const bool after_blank = reader->after_blank;
    const int64_t line = reader->line;
    reader->rest = take_line(&text);
    reader->next_line = line;
    const bnnd_status again = row_reader_next(reader, err);
    reader->rest = text;
    reader->next_line = line + 1;
    reader->after_blank = after_blank;
    return again;
}

bnnd_status take_sample(span text, int64_t line, const table_settings *settings,
                        csv_dialect dialect, row_sample *out, bnnd_error *err) {
    row_reader reader = {.rest = text, .next_line = line, .dialect = dialect};
    out->dialect = dialect;
    out->count = out->width = out->used = out->filled = 0;

    bnnd_status status = BNND_OK;
    while (out->count < SAMPLE_ROWS && status != BNND_NO_MEMORY) {
        bool is_comment;
        status = read_uncommented(&reader, &is_comment, err);
        if (status == BNND_OK && reader.count == 0 && !is_comment)
            break;

        /* Of a run of comments, the first and the last are kept. */
        sampled_row *row = &out->rows[out->count];
        if (is_comment && out->count > 1 && row[-1].comment && row[-2].comment)
            row--;
        else
            out->count++;

        if (status == BNND_OK)
            describe_row(&reader, settings, out->count == 1, row);
        else
            *row = (sampled_row){
                .start = reader.start, .line = reader.line, .has_missplit_cell = true};
        row->comment = is_comment;
    }

    row_reader_free(&reader);
    find_usual_width(out);
    return status == BNND_NO_MEMORY ? status : BNND_OK;
}
