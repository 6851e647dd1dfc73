/* A stored table, little-endian:
 *
 *     header | missing words | lines | each column's header, name, levels and values | checksum
 *
 * A string is its length and its bytes. The checksum is XXH3 of all that precedes it. */
#include "server/formats/table_file.h"

#include "bnnd/limits.h"
#include "server/store/files.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

enum { TABLE_FORMAT = 1 };
static const char MAGIC[8] = {'\211', 'B', 'N', 'N', 'D', 'T', 'A', 'B'};

typedef struct {
    char magic[8];
    uint32_t format, columns;
    uint64_t rows;
    uint16_t lineless, decimal, date_order, has_missing_words;
} table_header;

typedef struct {
    uint16_t type, level_type;
    uint32_t levels;
    int64_t missing;
} column_header;

/* A file and the hash of what has passed. After a failure nothing more does. */
typedef struct {
    FILE *file;
    XXH3_state_t *hash;
    uint64_t left; /* to read */
    enum { SOUND, BROKEN, OUT_OF_MEMORY } state;
} hashed_file;

static hashed_file start_hashing(FILE *file) {
    hashed_file stream = {.file = file, .hash = XXH3_createState()};
    if (!stream.hash || XXH3_64bits_reset(stream.hash) != XXH_OK) stream.state = OUT_OF_MEMORY;
    return stream;
}

static void put(hashed_file *to, const void *bytes, size_t size) {
    if (to->state != SOUND) return;
    XXH3_64bits_update(to->hash, bytes, size);
    if (fwrite(bytes, 1, size, to->file) != size) to->state = BROKEN;
}

static void put_string(hashed_file *to, const char *string) {
    const uint64_t size = strlen(string);
    put(to, &size, sizeof size);
    put(to, string, size);
}

static void put_column(hashed_file *to, const bnnd_column *column, int64_t rows) {
    const column_header header = {column->type, column->levels.type, column->levels.count,
                                  column->missing};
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
                           .lineless = table->lineless,
                           .decimal = (unsigned char)table->spelling.decimal,
                           .date_order = table->spelling.date_order,
                           .has_missing_words = table->spelling.missing != NULL};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    put(&to, &header, sizeof header);
    if (table->spelling.missing) put_string(&to, table->spelling.missing);
    put(&to, table->lines, table->rows * sizeof *table->lines);
    for (int c = 0; c < table->column_count; c++) put_column(&to, &table->columns[c], table->rows);
    const uint64_t checksum = to.state == SOUND ? XXH3_64bits_digest(to.hash) : 0;
    put(&to, &checksum, sizeof checksum);
    XXH3_freeState(to.hash);
    if (to.state == OUT_OF_MEMORY) return FAIL_MEMORY(err);
    return to.state == SOUND && fflush(file) == 0 ? BNND_OK
                                                  : file_failure("write", "a dataset", err);
}

static bool require(hashed_file *from, bool condition) {
    if (!condition && from->state == SOUND) from->state = BROKEN;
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

/* Zeroed. Each item takes a byte of the file or more, so a damaged count cannot ask for much. */
static void *make_room(hashed_file *from, uint64_t count, size_t size) {
    if (!require(from, count <= from->left)) return NULL;
    void *room = calloc(count + 1, size);
    if (!room) from->state = OUT_OF_MEMORY;
    return room;
}

static void *get_array(hashed_file *from, uint64_t count, size_t size) {
    void *array = make_room(from, count, size);
    if (array) get(from, array, count * size);
    return array;
}

static char *get_string(hashed_file *from) {
    uint64_t size = 0;
    return get(from, &size, sizeof size) ? get_array(from, size, 1) : NULL;
}

static void get_column(hashed_file *from, bnnd_column *column, int64_t rows) {
    column_header header = {0};
    if (!get(from, &header, sizeof header) || !require(from, header.levels <= rows)) return;
    *column = (bnnd_column){get_string(from), header.type, .levels.type = header.level_type,
                            .missing = header.missing};
    bnnd_levels *levels = &column->levels;
    levels->names = make_room(from, header.levels, sizeof *levels->names);
    while (levels->names && from->state == SOUND && levels->count < (int)header.levels)
        levels->names[levels->count++] = get_string(from);
    column->values = get_array(from, rows, sizeof *column->values);
}

static void get_table(hashed_file *from, const table_header *header, bnnd_table *out) {
    if (!require(from, header->rows <= BNND_MAX_ROWS && header->columns <= BNND_MAX_COLUMNS))
        return;
    *out = (bnnd_table){.rows = (int64_t)header->rows,
                        .column_count = (int)header->columns,
                        .lineless = header->lineless,
                        .spelling = {(char)header->decimal, header->date_order, NULL}};
    if (header->has_missing_words) out->spelling.missing = get_string(from);
    out->lines = get_array(from, header->rows, sizeof *out->lines);
    out->columns = make_room(from, header->columns, sizeof *out->columns);
    for (int c = 0; out->columns && c < out->column_count; c++)
        get_column(from, &out->columns[c], out->rows);
    const uint64_t expected = XXH3_64bits_digest(from->hash);
    uint64_t checksum = 0;
    get(from, &checksum, sizeof checksum);
    require(from, checksum == expected && from->left == 0);
}

bnnd_status table_file_read(const char *path, bnnd_table *out, bnnd_error *err) {
    *out = (bnnd_table){0};
    FILE *file = fopen(path, "rbe");
    if (!file) return file_failure("open", path, err);
    hashed_file from = start_hashing(file);
    struct stat facts;
    if (fstat(fileno(file), &facts) == 0) from.left = facts.st_size;
    table_header header = {0};
    get(&from, &header, sizeof header);
    const bool is_newer = require(&from, memcmp(header.magic, MAGIC, sizeof MAGIC) == 0) &&
                          header.format > TABLE_FORMAT;
    if (require(&from, header.format == TABLE_FORMAT)) get_table(&from, &header, out);
    XXH3_freeState(from.hash);
    fclose(file);
    if (from.state == SOUND) return BNND_OK;

    bnnd_table_free(out);
    if (from.state == OUT_OF_MEMORY) return FAIL_MEMORY(err);
    if (is_newer)
        return FAIL(err, BNND_CONFLICT, "newer_format",
                    "The dataset is stored in format %u, and this bnnd reads format %d. Upgrade "
                    "bnnd, or upload the table again.",
                    header.format, TABLE_FORMAT);
    return FAIL(err, BNND_DAMAGED, "damaged_dataset",
                "The dataset's file is damaged: it fails its checksum. Delete the dataset and "
                "upload it again.");
}
