/* The checkpoint's file holds a signature with version numbers, a checksum, the `checkpoint`
 * struct, and the states. It is replaced atomically, and only after the part of the draw log that
 * it refers to has reached the disk. */
#include "server/sampling/checkpoint.h"

#include "bnnd/run.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { FORMAT_VERSION = 1, CHUNK_BYTES = 16 << 20 };

typedef struct {
    char magic[8];
    uint32_t format_version, state_version;
} signature;

static const signature SIGNATURE = {
    {'B', 'N', 'N', 'D', 'C', 'K', 'P', 'T'}, FORMAT_VERSION, BNND_STATE_VERSION};

/* The slots' states follow this in the file. */
typedef struct {
    signature signature;
    uint64_t checksum; /* of all that comes after it */
    checkpoint head;
} file_header;

static uint64_t checksum_of(const file_header *header, size_t size) {
    return XXH3_64bits(&header->head, size - offsetof(file_header, head));
}

/* Returns the reason why the file cannot be resumed from, or NULL if it can. */
static const char *why_unusable(const file_header *header, size_t size, uint32_t identity,
                                size_t state_bytes) {
    if (size < sizeof SIGNATURE ||
        memcmp(header->signature.magic, SIGNATURE.magic, sizeof SIGNATURE.magic) != 0)
        return "The checkpoint is damaged.";
    if (memcmp(&header->signature, &SIGNATURE, sizeof SIGNATURE) != 0)
        return "The checkpoint was made by another version of bnnd.";

    if (size < sizeof *header || header->checksum != checksum_of(header, size))
        return "The checkpoint is damaged.";
    if (header->head.identity != identity || size != sizeof *header + state_bytes)
        return "The checkpoint is of another table, model, schedule or seed.";
    return NULL;
}

bnnd_status checkpoint_read(const char *path, uint32_t identity, checkpoint *out, void *states,
                            size_t state_bytes, bnnd_error *err) {
    char *bytes;
    size_t size;
    TRY(file_read(path, &bytes, &size, err));

    const file_header *header = (const file_header *)bytes;
    const char *reason = why_unusable(header, size, identity, state_bytes);
    if (!reason) {
        *out = header->head;
        memcpy(states, header + 1, state_bytes);
    }
    free(bytes);
    return reason ? FAIL(err, BNND_DAMAGED, "damaged", "%s", reason) : BNND_OK;
}

/* Writes a large checkpoint in chunks and syncs between them, so that abandoning it never has to
 * wait long for the disk. */
static bnnd_status write_file(checkpoint_writer *writer, file_draft *draft, bnnd_error *err) {
    TRY(draw_log_sync(writer->log, err));
    TRY(draft_open(writer->path.text, draft, err));

    for (size_t done = 0; done < writer->size; done += CHUNK_BYTES) {
        if (done > 0)
            draft_sync(draft);
        if (writer->abandoned)
            return BNND_OK;
        draft_write(draft, (char *)writer->bytes + done, MIN(writer->size - done, CHUNK_BYTES));
    }
    return draft_commit(draft, err);
}

static void *writer_thread(void *context) {
    checkpoint_writer *writer = context;
    memory_enter(writer->memory);
    file_header *header = writer->bytes;
    header->checksum = checksum_of(header, writer->size);

    file_draft draft = {0};
    writer->outcome.status = write_file(writer, &draft, &writer->outcome);
    draft_abandon(&draft);

    free(writer->bytes);
    writer->ended = true;
    return NULL;
}

bnnd_status checkpoint_begin(checkpoint_writer *writer, file_path path, const draw_log *log,
                             const checkpoint *head, const void *states, size_t state_bytes,
                             bnnd_error *err) {
    const size_t size = sizeof(file_header) + state_bytes;
    file_header *header = malloc(size);
    if (!header)
        return FAIL_MEMORY(err);

    *header = (file_header){.signature = SIGNATURE, .head = *head};
    header->head.log_end = log->end;
    memcpy(header + 1, states, state_bytes);

    *writer = (checkpoint_writer){
        .log = log, .path = path, .bytes = header, .size = size, .memory = memory_current()};
    writer->busy = pthread_create(&writer->thread, NULL, writer_thread, writer) == 0;
    if (writer->busy)
        return BNND_OK;
    free(header);
    return FAIL_MEMORY(err);
}

bnnd_status checkpoint_await(checkpoint_writer *writer, bnnd_error *err) {
    if (!writer->busy)
        return BNND_OK;

    pthread_join(writer->thread, NULL);
    writer->busy = false;
    if (writer->outcome.status != BNND_OK)
        *err = writer->outcome;
    return writer->outcome.status;
}

void checkpoint_abandon(checkpoint_writer *writer) {
    writer->abandoned = true;
    checkpoint_await(writer, &(bnnd_error){0});
}
