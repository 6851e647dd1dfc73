/* A stored table, little-endian:
 *
 *     header | missing words | lines | each column's header, name, levels and values | checksum
 *
 * A string is its length and its bytes. The checksum is XXH3 of all that precedes it. */
#include "server/tables/table_file.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"
#include "server/base/files.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { TABLE_FORMAT = 1 };
static const char MAGIC[8] = {'\211', 'B', 'N', 'N', 'D', 'T', 'A', 'B'};

typedef struct {
    char magic[8];
    uint32_t format, columns;
    uint64_t rows;
    uint16_t lines_are_row_numbers, decimal, date_order, has_missing_words;
} table_header;

typedef struct {
    uint16_t type;
    uint8_t level_type, percent;
    uint32_t levels;
    int64_t missing;
} column_header;

_Static_assert(BNND_COLUMN_CATEGORY == 1 && BNND_COLUMN_DATETIME == 2 && BNND_COLUMN_TEXT == 3 &&
                   BNND_LEVEL_NUMBER == 1 && BNND_LEVEL_BOOLEAN == 2 && BNND_DATES_DMY == 1 &&
                   BNND_DATES_MDY == 2 && BNND_DATES_YMD == 3,
               "Files hold these numbers, so a new one goes last in its enum.");

/* A file, and the hash of the bytes read or written so far. After a failure every operation on it
 * does nothing, so that the caller checks `state` only once. */
typedef struct {
    FILE *file;
    XXH3_state_t *hash;
    uint64_t left; /* bytes left to read */
    uint64_t size;
    enum { SOUND, BROKEN, OUT_OF_MEMORY } state;
} hashed_file;

static hashed_file start_hashing(FILE *file) {
    hashed_file stream = {.file = file, .hash = XXH3_createState()};
    if (!stream.hash || XXH3_64bits_reset(stream.hash) != XXH_OK)
        stream.state = OUT_OF_MEMORY;
    return stream;
}

static void put(hashed_file *to, const void *bytes, size_t size) {
    if (to->state != SOUND)
        return;
    XXH3_64bits_update(to->hash, bytes, size);
    if (fwrite(bytes, 1, size, to->file) != size)
        to->state = BROKEN;
}

static void put_string(hashed_file *to, const char *string) {
    const uint64_t size = strlen(string);
    put(to, &size, sizeof size);
    put(to, string, size);
}

static void put_column(hashed_file *to, const bnnd_column *column, int64_t rows) {
    const column_header header = {.type = column->type,
                                  .level_type = column->levels.type,
                                  .percent = column->percent,
                                  .levels = column->levels.count,
                                  .missing = column->missing};
    put(to, &header, sizeof header);
    put_string(to, column->name);
    for (int level = 0; level < column->levels.count; level++)
        put_string(to, column->levels.names[level]);
    put(to, column->values, rows * sizeof *column->values);
}

bnnd_status table_file_write(const bnnd_table *table, FILE *file, bnnd_error *err) {
    hashed_file to = start_hashing(file);
    table_header header = {.format = TABLE_FORMAT,
                           .columns = table->column_count,
                           .rows = table->rows,
                           .lines_are_row_numbers = table->lines_are_row_numbers,
                           .decimal = (unsigned char)table->spelling.decimal,
                           .date_order = table->spelling.date_order,
                           .has_missing_words = table->spelling.missing != NULL};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    put(&to, &header, sizeof header);
    if (table->spelling.missing)
        put_string(&to, table->spelling.missing);
    put(&to, table->lines, table->rows * sizeof *table->lines);
    for (int c = 0; c < table->column_count; c++)
        put_column(&to, &table->columns[c], table->rows);

    const uint64_t checksum = to.state == SOUND ? XXH3_64bits_digest(to.hash) : 0;
    put(&to, &checksum, sizeof checksum);
    XXH3_freeState(to.hash);
    if (to.state == OUT_OF_MEMORY)
        return FAIL_MEMORY(err);
    return to.state == SOUND && fflush(file) == 0 ? BNND_OK
                                                  : file_failure("write", "a dataset", err);
}

/* Marks the file as damaged unless `condition` holds. Returns whether it is still sound. */
static bool require(hashed_file *from, bool condition) {
    if (!condition && from->state == SOUND)
        from->state = BROKEN;
    return from->state == SOUND;
}

static bool get(hashed_file *from, void *bytes, size_t size) {
    if (from->state != SOUND ||
        !require(from, size <= from->left && fread(bytes, 1, size, from->file) == size))
        return false;
    XXH3_64bits_update(from->hash, bytes, size);
    from->left -= size;
    return true;
}

/* Allocates zeroed items, with one extra to terminate a string. Each item takes at least a byte of
 * the file, so a damaged count cannot ask for much memory. */
static void *allocate_items(hashed_file *from, uint64_t count, size_t size) {
    if (!require(from, count <= from->left))
        return NULL;
    void *room = calloc(count + 1, size);
    if (!room)
        from->state = OUT_OF_MEMORY;
    return room;
}

static void *get_array(hashed_file *from, uint64_t count, size_t size) {
    void *array = allocate_items(from, count, size);
    if (array)
        get(from, array, count * size);
    return array;
}

static char *get_string(hashed_file *from) {
    uint64_t size = 0;
    return get(from, &size, sizeof size) ? get_array(from, size, 1) : NULL;
}

/* Hashes bytes without keeping them. */
static void skip(hashed_file *from, uint64_t size) {
    char block[1 << 14];
    while (size > 0 && get(from, block, MIN(size, sizeof block)))
        size -= MIN(size, sizeof block);
}

static uint64_t position(const hashed_file *from) {
    return from->size - from->left;
}

static void get_levels(hashed_file *from, int count, bnnd_levels *levels) {
    levels->names = allocate_items(from, count, sizeof *levels->names);
    while (levels->names && from->state == SOUND && levels->count < count)
        levels->names[levels->count++] = get_string(from);
}

/* The file offsets of a column's levels and values. */
typedef struct {
    uint64_t levels, values;
    int level_count;
} column_place;

struct table_window {
    FILE *file;
    uint64_t size, lines; /* the file's size, and the offset of its line numbers */
    column_place *places;
    int64_t rows, capacity;
    bnnd_table table;
};

static column_place skip_column(hashed_file *from, int level_count, int64_t rows) {
    column_place place = {.levels = position(from), .level_count = level_count};
    uint64_t size = 0;
    for (int level = 0; level < level_count && get(from, &size, sizeof size); level++)
        skip(from, size);
    place.values = position(from);
    skip(from, rows * sizeof(double));
    return place;
}

/* Reads a column. If `place` is given, it only notes there where the levels and values are. */
static void get_column(hashed_file *from, bnnd_column *column, int64_t rows, column_place *place) {
    column_header header = {0};
    if (!get(from, &header, sizeof header) || !require(from, header.levels <= rows))
        return;

    *column = (bnnd_column){.name = get_string(from),
                            .type = header.type,
                            .levels.type = header.level_type,
                            .missing = header.missing,
                            .percent = header.percent};
    if (place) {
        *place = skip_column(from, (int)header.levels, rows);
        return;
    }
    get_levels(from, (int)header.levels, &column->levels);
    column->values = get_array(from, rows, sizeof *column->values);
}

static void get_table(hashed_file *from, const table_header *header, bnnd_table *out,
                      table_window *window) {
    if (!require(from, header->rows <= BNND_MAX_ROWS && header->columns <= BNND_MAX_COLUMNS))
        return;
    *out = (bnnd_table){.rows = (int64_t)header->rows,
                        .column_count = (int)header->columns,
                        .lines_are_row_numbers = header->lines_are_row_numbers,
                        .spelling = {(char)header->decimal, header->date_order, NULL}};
    if (header->has_missing_words)
        out->spelling.missing = get_string(from);
    if (window) {
        window->lines = position(from);
        skip(from, header->rows * sizeof *out->lines);
        window->places = allocate_items(from, header->columns, sizeof *window->places);
    } else {
        out->lines = get_array(from, header->rows, sizeof *out->lines);
    }

    out->columns = allocate_items(from, header->columns, sizeof *out->columns);
    for (int c = 0; out->columns && c < out->column_count; c++)
        get_column(from, &out->columns[c], out->rows, window ? &window->places[c] : NULL);

    const uint64_t expected = XXH3_64bits_digest(from->hash);
    uint64_t checksum = 0;
    get(from, &checksum, sizeof checksum);
    require(from, checksum == expected && from->left == 0);
}

static bnnd_status outcome_of(const hashed_file *from, bnnd_error *err) {
    if (from->state == SOUND)
        return BNND_OK;
    if (from->state == OUT_OF_MEMORY)
        return FAIL_MEMORY(err);
    return FAIL(err, BNND_DAMAGED, "damaged_dataset",
                "The dataset's file is damaged: it fails its checksum. Delete the dataset and "
                "upload it again.");
}

/* With a `window`, the rows are checked but left in the file. */
static bnnd_status read_file(FILE *file, bnnd_table *out, table_window *window, bnnd_error *err) {
    hashed_file from = start_hashing(file);
    struct stat facts;
    if (fstat(fileno(file), &facts) == 0)
        from.size = facts.st_size;
    from.left = from.size;
    if (window)
        window->size = from.size;

    table_header header = {0};
    get(&from, &header, sizeof header);
    const bool is_newer = require(&from, memcmp(header.magic, MAGIC, sizeof MAGIC) == 0) &&
                          header.format > TABLE_FORMAT;
    if (require(&from, header.format == TABLE_FORMAT))
        get_table(&from, &header, out, window);

    XXH3_freeState(from.hash);
    if (!is_newer)
        return outcome_of(&from, err);

    return FAIL(err, BNND_CONFLICT, "newer_format",
                "The dataset is stored in format %u, and this bnnd reads format %d. Upgrade "
                "bnnd, or upload the table again.",
                header.format, TABLE_FORMAT);
}

bnnd_status table_file_read(const char *path, bnnd_table *out, bnnd_error *err) {
    *out = (bnnd_table){0};
    FILE *file = fopen(path, "rbe");
    if (!file)
        return file_failure("open", path, err);
    const bnnd_status status = read_file(file, out, NULL, err);
    fclose(file);
    if (status != BNND_OK)
        bnnd_table_free(out);
    return status;
}

/* ---- A few rows at a time ---- */

bnnd_status table_window_open(const char *path, int64_t capacity, table_window **out,
                              bnnd_error *err) {
    table_window *window = calloc(1, sizeof *window);
    *out = window;
    if (!window)
        return FAIL_MEMORY(err);

    window->file = fopen(path, "rbe");
    if (!window->file)
        return file_failure("open", path, err);

    TRY(read_file(window->file, &window->table, window, err));
    window->rows = window->table.rows;
    window->table.rows = 0;
    window->capacity = capacity;
    window->table.lines = calloc(capacity, sizeof *window->table.lines);
    return window->table.lines ? BNND_OK : FAIL_MEMORY(err);
}

void table_window_close(table_window *window) {
    if (!window)
        return;
    if (window->file)
        fclose(window->file);
    bnnd_table_free(&window->table);
    free(window->places);
    free(window);
}

int64_t table_window_rows(const table_window *window) {
    return window->rows;
}

bnnd_status table_window_add_column(table_window *window, const char *name, bnnd_error *err) {
    const bnnd_column *found = name ? bnnd_table_find(&window->table, name) : NULL;
    if (!found || found->values)
        return BNND_OK;

    const column_place *place = &window->places[found - window->table.columns];
    bnnd_column *column = &window->table.columns[found - window->table.columns];
    column->values = calloc(window->capacity, sizeof *column->values);
    if (!column->values)
        return FAIL_MEMORY(err);

    hashed_file from = start_hashing(window->file);
    from.left = window->size - place->levels;
    if (require(&from, fseeko(window->file, (off_t)place->levels, SEEK_SET) == 0))
        get_levels(&from, place->level_count, &column->levels);
    XXH3_freeState(from.hash);
    return outcome_of(&from, err);
}

/* Reads the window's rows from an array at offset `start`. Line numbers and values both take eight
 * bytes. */
static bnnd_status get_cells(const table_window *window, uint64_t start, int64_t first, void *out,
                             bnnd_error *err) {
    const ssize_t size = window->table.rows * 8;
    if (pread(fileno(window->file), out, size, (off_t)start + first * 8) == size)
        return BNND_OK;
    return outcome_of(&(hashed_file){.state = BROKEN}, err);
}

bnnd_status table_window_read(table_window *window, int64_t first, int64_t count,
                              const bnnd_table **out, bnnd_error *err) {
    bnnd_table *table = &window->table;
    *out = table;
    table->rows = MIN(MIN(count, window->capacity), window->rows - first);
    TRY(get_cells(window, window->lines, first, table->lines, err));

    for (int c = 0; c < table->column_count; c++) {
        bnnd_column *column = &table->columns[c];
        if (!column->values)
            continue;
        TRY(get_cells(window, window->places[c].values, first, column->values, err));
        column->missing = 0;
        for (int64_t row = 0; row < table->rows; row++)
            column->missing += isnan(column->values[row]) != 0;
    }
    return BNND_OK;
}
