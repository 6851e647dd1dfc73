/* A SAS data set keeps its value labels in a second file. No package of Python's writes either. */
#include "server/tables/table_read.h"

#include <archive.h>
#include <archive_entry.h>
#include <criterion/criterion.h>
#include <math.h>
#include <readstat.h>

TestSuite(sas, .timeout = 300);

static ssize_t append(const void *bytes, size_t size, void *file) {
    text_bytes(file, bytes, size);
    return (ssize_t)size;
}

/* Three rows of a soil's code, the last one missing, and of a date. */
static text_buffer write_data_set(void) {
    text_buffer file = {0};
    readstat_writer_t *writer = readstat_writer_init();
    readstat_set_data_writer(writer, append);
    readstat_variable_t *soil = readstat_add_variable(writer, "soil", READSTAT_TYPE_DOUBLE, 8);
    readstat_variable_t *sown = readstat_add_variable(writer, "sown", READSTAT_TYPE_DOUBLE, 8);
    readstat_variable_set_format(soil, "SOILS");
    readstat_variable_set_format(sown, "DATE9");

    cr_assert(readstat_begin_writing_sas7bdat(writer, &file, 3) == READSTAT_OK);
    for (int row = 0; row < 3; row++) {
        readstat_begin_row(writer);
        if (row < 2)
            readstat_insert_double_value(writer, soil, row + 1);
        else
            readstat_insert_tagged_missing_value(writer, soil, 'A');
        readstat_insert_double_value(writer, sown, 3653 + row);
        readstat_end_row(writer);
    }
    cr_assert(readstat_end_writing(writer) == READSTAT_OK);
    readstat_writer_free(writer);
    return file;
}

static text_buffer write_catalog(void) {
    text_buffer file = {0};
    readstat_writer_t *writer = readstat_writer_init();
    readstat_set_data_writer(writer, append);
    readstat_label_set_t *soils = readstat_add_label_set(writer, READSTAT_TYPE_DOUBLE, "SOILS");
    readstat_label_double_value(soils, 1, "sand");
    readstat_label_double_value(soils, 2, "clay");
    cr_assert(readstat_begin_writing_sas7bcat(writer, &file) == READSTAT_OK);
    cr_assert(readstat_end_writing(writer) == READSTAT_OK);
    readstat_writer_free(writer);
    return file;
}

static void add_to_zip(struct archive *zip, const char *name, text_buffer file) {
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_write_header(zip, entry);
    archive_write_data(zip, file.bytes, file.size);
    archive_entry_free(entry);
    text_free(&file);
}

static bnnd_table read_three_rows(const char *bytes, size_t size) {
    bnnd_table table;
    bnnd_error err;
    cr_assert(table_read(bytes, size, NULL, &table, NULL, &err) == BNND_OK, "%s", err.message);
    cr_assert(table.rows == 3 && table.column_count == 2 && isnan(table.columns[0].values[2]));
    cr_expect(table.columns[1].type == BNND_COLUMN_DATETIME && table.columns[1].values[1] == 86400);
    return table;
}

Test(sas, a_data_set_alone_gives_its_codes) {
    text_buffer file = write_data_set();
    bnnd_table table = read_three_rows(file.bytes, file.size);
    cr_expect(table.columns[0].type == BNND_COLUMN_NUMBER && table.columns[0].values[1] == 2);
    bnnd_table_free(&table);
    text_free(&file);
}

Test(sas, zipped_with_its_catalog_it_gives_their_labels) {
    char packed[1 << 16];
    size_t size = 0;
    struct archive *zip = archive_write_new();
    archive_write_set_format_zip(zip);
    archive_write_open_memory(zip, packed, sizeof packed, &size);
    add_to_zip(zip, "formats.sas7bcat", write_catalog());
    add_to_zip(zip, "plots.sas7bdat", write_data_set());
    archive_write_free(zip);

    bnnd_table table = read_three_rows(packed, size);
    const bnnd_column *soil = &table.columns[0];
    cr_assert(soil->levels.count == 2);
    cr_expect_str_eq(soil->levels.names[(int)soil->values[0]], "sand");
    cr_expect_str_eq(soil->levels.names[(int)soil->values[1]], "clay");
    bnnd_table_free(&table);
}
