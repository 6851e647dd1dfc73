/* Imported fits. Anyone can compute a checksum, so each input gets a right one, and a fit that
 * opens must then predict or fail cleanly, alone and as a member of a fit of groups. */
#include "tests/fuzz/fuzzing.h"

#include "server/fits/file_format.h"
#include "server/fits/groups.h"
#include "server/predict/predictor.h"
#include "server/predict/reply.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

enum { ROWS = 3, CHECKSUM_BYTES = sizeof(uint64_t) };

static bnnd_devices *devices;
static bnnd_device *cpu;
static char folder[] = P_tmpdir "/bnnd-fuzz-XXXXXX";

static void remove_folder(void) {
    folder_remove(folder);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    bnnd_error err;
    REQUIRE(bnnd_devices_open(&(bnnd_device_settings){.threads = 1}, &devices, &err) == BNND_OK);
    REQUIRE(bnnd_devices_get(devices, "cpu", &cpu, &err) == BNND_OK);
    REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    return 0;
}

/* Half of the changes are to the JSON, whose length the header then follows. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    fit_header header;
    if (seed % 2 || size < sizeof header + CHECKSUM_BYTES)
        return LLVMFuzzerMutate(data, size, seed % 8 == 1 ? max_size : MAX(size, 1));
    memcpy(&header, data, sizeof header);
    if (header.json_bytes == 0 || header.json_bytes > size - sizeof header - CHECKSUM_BYTES)
        return LLVMFuzzerMutate(data, size, max_size);
    const size_t start = size - CHECKSUM_BYTES - header.json_bytes;
    header.json_bytes =
        mutate_json(data + start, header.json_bytes, max_size - start - CHECKSUM_BYTES, seed, NULL);
    memcpy(data, &header, sizeof header);
    return start + header.json_bytes + CHECKSUM_BYTES;
}

/* Takes over `values`. */
static void add_column(json_t *columns, const char *name, json_t *values) {
    if (name)
        json_object_set(columns, name, values);
    json_decref(values);
}

/* A table with each column that the fit reads. */
static char *table_for(const bnnd_encoding *encoding) {
    json_t *columns = json_object();
    for (int f = 0; f < encoding->feature_count; f++) {
        const bnnd_feature *feature = &encoding->features[f];
        const char *word = feature->levels.count ? feature->levels.names[0] : "2020";
        json_t *last = encoding->time.name ? json_integer(20200403) : json_null();
        add_column(columns, feature->name, json_pack("[s, i, o]", word, 20200403, last));
    }
    for (int t = 0; t < encoding->shape.targets; t++)
        add_column(columns, encoding->targets[t].name, json_pack("[i, i, n]", 1, 0));
    add_column(columns, encoding->time.name, json_pack("[i, i, i]", 20200403, 20200404, 20200406));
    add_column(columns, encoding->offset, json_pack("[i, i, i]", 0, 1, 2));
    json_t *table = json_pack("{so}", "columns", columns);
    char *text = json_dumps(table, 0);
    json_decref(table);
    return text;
}

static void answer_and_write(table_answer *answer) {
    bnnd_error err;
    predictor_cache *cache;
    fit_predictor *loan;
    REQUIRE(predictor_cache_open(NULL, &cache, &err) == BNND_OK);
    if (accepted(predictor_acquire(cache, "", answer->fit, cpu, &loan, &err), &err)) {
        const bnnd_status status = answer_rows(answer, loan, 0, ROWS, &err);
        text_buffer text = {0};
        if (accepted(status, &err))
            answer_write_json(answer, &text);
        if (status == BNND_OK)
            answer_write_csv(answer, &text);
        text_free(&text);
        predictor_release(cache, loan, status);
    }
    predictor_cache_close(cache);
}

static void predict(const open_fit *fit) {
    bnnd_error err;
    bnnd_table table;
    char *text = table_for(&fit->encoding);
    const table_options reading = {.fit = &fit->encoding};
    if (accepted(table_read(text, strlen(text), &reading, &table, NULL, &err), &err)) {
        const predict_options options = {.conformal = fit->heldout_count > 0, .samples = 2};
        bnnd_notes warnings = {0};
        table_answer answer = {0};
        if (accepted(answer_open(fit, &table, &options, TO_PREDICT, &warnings, &answer, &err),
                     &err))
            answer_and_write(&answer);
        answer_close(&answer);
        bnnd_table_free(&table);
    }
    free(text);
}

/* Its fellow is the last input that opened, so that members can differ in any way. A crash here
 * needs that input too, which it leaves in the folder. */
static void predict_in_a_group(const mapped_file *file) {
    const file_path own = path_join(folder, "own"), last = path_join(folder, "last"),
                    whole = path_join(folder, "whole");
    bnnd_error err;
    const bool has_fellow = rename(own.text, last.text) == 0;
    REQUIRE(file_replace(own.text, file->bytes, file->size, &err) == BNND_OK);
    json_t *members = json_pack("[{ss} {ss}]", "key", "2020", "key", "20200403"), *description;
    const groups_source source = {"group", members,
                                  (const char *[]){has_fellow ? last.text : own.text, own.text},
                                  .warnings = &(bnnd_notes){0}};
    open_fit *fit;
    if (accepted(groups_write(&source, whole.text, &description, &err), &err)) {
        json_decref(description);
        REQUIRE(fit_open(whole.text, &fit, &err) == BNND_OK);
        predict(fit);
        fit_close(fit);
    }
    json_decref(members);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < CHECKSUM_BYTES)
        return 0;
    size -= CHECKSUM_BYTES;
    const uint64_t checksum = XXH3_64bits(data, size);
    const int file = memfd_create("fit", MFD_CLOEXEC);
    REQUIRE(write(file, data, size) == (ssize_t)size &&
            write(file, &checksum, CHECKSUM_BYTES) == CHECKSUM_BYTES);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    bnnd_error err;
    open_fit *fit;
    if (accepted(fit_open(path, &fit, &err), &err))
        predict(fit);
    if (fit && !fit->groups && checksum % 4 == 0)
        predict_in_a_group(&fit->file);
    fit_close(fit);
    close(file);
    return 0;
}
