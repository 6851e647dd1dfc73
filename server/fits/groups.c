/* Writes and reads the file of a fit of groups, which is little-endian (see docs/sweeps.md):
 *
 *     header | JSON | for each member, zeros up to a multiple of 4,096 bytes, and then its own file
 *
 * That is its export. A sweep stores only an index, which is the header with another magic number
 * and the JSON. The members are hard links in a folder beside it, so that no draw is stored twice.
 *
 * The JSON holds only what cannot be derived from the members. Everything else is derived when the
 * file is opened, so it cannot disagree with them. */
#include "server/fits/groups.h"

#include "bnnd/util.h"
#include "server/base/text.h"
#include "server/fits/groups_summary.h"
#include "server/json/encoding_json.h"
#include "server/json/json.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define GROUPS_MAGIC "\211BNNDSET"
#define INDEX_MAGIC "\211BNNDIDX"
enum { GROUPS_FORMAT = 1, ALIGNMENT = 4096 };

static const char ZEROS[ALIGNMENT];

typedef struct {
    char magic[8];
    uint32_t format, json_bytes;
    uint64_t checksum; /* XXH3 of the JSON */
} groups_header;

static bool has_magic(const mapped_file *file, const char *magic) {
    return file->size >= sizeof(groups_header) && memcmp(file->bytes, magic, strlen(magic)) == 0;
}

bool is_groups_file(const mapped_file *file) {
    return has_magic(file, GROUPS_MAGIC) || has_magic(file, INDEX_MAGIC);
}

bool is_groups_index(const open_fit *fit) {
    return fit->groups && fit->groups->has_index;
}

static file_path members_folder(const char *index) {
    file_path folder;
    snprintf(folder.text, sizeof folder.text, "%s.members", index);
    return folder;
}

/* ---- Writing ---- */

static bnnd_status write_index(const text_buffer *json, const char *path, bnnd_error *err) {
    groups_header header = {.format = GROUPS_FORMAT,
                            .json_bytes = (uint32_t)json->size,
                            .checksum = XXH3_64bits(json->bytes, json->size)};
    memcpy(header.magic, INDEX_MAGIC, sizeof header.magic);

    file_draft draft;
    TRY(draft_open(path, &draft, err));
    draft_write(&draft, &header, sizeof header);
    draft_write(&draft, json->bytes, json->size);
    return draft_commit(&draft, err);
}

static json_t *json_of_source(const groups_source *source) {
    json_t *sizes = json_array();
    for (size_t i = 0; i < json_array_size(source->members); i++)
        sizes = json_with(sizes, json_integer(path_bytes(source->paths[i])));
    return json_pack("{so sO so sI sb so}", "by", json_of_string(source->by), "members",
                     source->members, "sizes", sizes, "seed", (json_int_t)source->seed, "partial",
                     source->partial, "warnings", json_of_notes(source->warnings));
}

bnnd_status groups_write(const groups_source *source, const char *path, json_t **description,
                         bnnd_error *err) {
    json_t *root = json_of_source(source);
    text_buffer json = {0};
    text_json(&json, root);
    json_decref(root);

    bnnd_status status = text_check(&json, err);
    if (status == BNND_OK)
        status = files_link_or_copy(source->paths, (int)json_array_size(source->members),
                                    members_folder(path).text, err);
    if (status == BNND_OK)
        status = write_index(&json, path, err);
    text_free(&json);
    TRY(status);

    /* The description is derived from the members, so it comes from reading the file back. */
    open_fit fit = {0};
    TRY(file_map(path, &fit.file, err));
    status = groups_read(&fit, path, err);
    if (status == BNND_OK)
        *description = json_incref(fit.description);

    groups_free(&fit);
    fit_free_contents(&fit);
    file_unmap(&fit.file);
    return status;
}

/* ---- Exporting ---- */

bool groups_export_next(groups_export *export, text_buffer *out) {
    enum { PIECE_BYTES = 1 << 20 };
    const open_fit *fit = export->fit;
    if (export->size == 0) {
        text_add(out, GROUPS_MAGIC);
        text_bytes(out, fit->file.bytes + strlen(GROUPS_MAGIC),
                   fit->file.size - strlen(GROUPS_MAGIC));
        export->size = fit->file.size;
    }

    const mapped_file *file = &fit->groups->members[export->member]->file;
    const size_t padding = export->offset ? 0 : ROUND_UP(export->size, ALIGNMENT) - export->size;
    const size_t size = MIN(file->size - export->offset, PIECE_BYTES);
    text_bytes(out, ZEROS, padding);
    text_bytes(out, file->bytes + export->offset, size);
    fit_release_pages(file->bytes + export->offset, size);

    export->size += padding + size;
    export->offset += size;
    if (export->offset == file->size) {
        export->member++;
        export->offset = 0;
    }
    return export->member == fit->groups->count;
}

/* ---- Reading ---- */

static bnnd_status read_json(open_fit *fit, size_t *end, json_t **out, bnnd_error *err) {
    groups_header header;
    memcpy(&header, fit->file.bytes, sizeof header);
    TRY(fit_check_format(header.format, GROUPS_FORMAT, err));

    const char *text = fit->file.bytes + sizeof header;
    *end = sizeof header + header.json_bytes;
    fit->checksum = header.checksum;
    if (header.format != GROUPS_FORMAT || *end > fit->file.size ||
        XXH3_64bits(text, header.json_bytes) != header.checksum)
        return FIT_DAMAGED(err, "its checksum is wrong");

    const bnnd_status status = json_parse(text, header.json_bytes, out, err);
    if (status == BNND_OK)
        return arena_keep(&fit->groups->arena, *out) ? BNND_OK : FAIL_MEMORY(err);
    return status == BNND_NO_MEMORY ? status : FIT_DAMAGED(err, "its list of members is not JSON");
}

static bnnd_status find_member_within(const open_fit *fit, size_t bytes, size_t *end,
                                      mapped_file *out, bnnd_error *err) {
    const size_t start = ROUND_UP(*end, ALIGNMENT);
    if (start > fit->file.size || bytes > fit->file.size - start ||
        memcmp(fit->file.bytes + *end, ZEROS, start - *end) != 0)
        return FIT_DAMAGED(err, "it is cut short, or its length has changed");

    *end = start + bytes;
    *out = (mapped_file){fit->file.bytes + start, bytes};
    return BNND_OK;
}

static bnnd_status map_member(const char *index, int member, size_t bytes, mapped_file *out,
                              bnnd_error *err) {
    const bnnd_status status =
        file_map(path_numbered(members_folder(index).text, member).text, out, err);
    if (status == BNND_NOT_FOUND)
        return FAIL(err, status, "damaged_fit",
                    "This is the index of a fit of groups, and a member's file is not beside it. "
                    "Copy its whole folder, or get it as one file from GET /v1/fits/{id}/export.");
    TRY(status);
    return out->size == bytes ? BNND_OK : FIT_DAMAGED(err, "a member's length has changed");
}

static bnnd_status read_member(open_fit *fit, const char *path, const json_t *size, size_t *end,
                               bnnd_error *err) {
    open_fit *member = calloc(1, sizeof *member);
    if (!member)
        return FAIL_MEMORY(err);
    const int index = fit->groups->count++;
    fit->groups->members[index] = member;

    const size_t bytes = (size_t)json_integer_value(size);
    TRY(is_groups_index(fit) ? map_member(path, index, bytes, &member->file, err)
                             : find_member_within(fit, bytes, end, &member->file, err));

    const bnnd_status status = fit_read(member, err);
    if (status == BNND_DAMAGED && strcmp(err->code, "not_a_fit") == 0)
        return FIT_DAMAGED(err, "a member is not a fit");

    fit->checksum = XXH3_64bits_withSeed(&member->checksum, sizeof member->checksum, fit->checksum);
    return status;
}

static bnnd_status read_keys(const json_t *members, memory_arena *arena, bnnd_levels *keys,
                             bnnd_error *err) {
    keys->names = arena_alloc(arena, json_array_size(members) * sizeof *keys->names);
    if (!keys->names)
        return FAIL_MEMORY(err);

    for (; keys->count < (int)json_array_size(members); keys->count++) {
        const json_t *key = json_object_get(json_array_get(members, (size_t)keys->count), "key");
        char number[BNND_NUMBER_CHARS];
        const char *name = level_name_of(key, number);
        if (!name || (keys->count > 0 && level_type_of(key) != keys->type))
            return FIT_DAMAGED(err, "its members' keys are not of one type");
        keys->type = level_type_of(key);
        keys->names[keys->count] = arena_string(arena, name);
        if (!keys->names[keys->count])
            return FAIL_MEMORY(err);
    }

    return BNND_OK;
}

bnnd_status groups_read(open_fit *fit, const char *path, bnnd_error *err) {
    fit_groups *groups = calloc(1, sizeof *groups);
    fit->groups = groups;
    if (!groups)
        return FAIL_MEMORY(err);

    groups->has_index = has_magic(&fit->file, INDEX_MAGIC);

    size_t end;
    json_t *root;
    TRY(read_json(fit, &end, &root, err));

    const json_t *members = json_object_get(root, "members"),
                 *sizes = json_object_get(root, "sizes");
    const size_t count = json_array_size(members);
    groups->by = json_string_value(json_object_get(root, "by"));
    if (!groups->by || count < 1 || count > BNND_MAX_SWEEP_MEMBERS ||
        json_array_size(sizes) != count)
        return FIT_DAMAGED(err, "its list of members is impossible");

    bnnd_levels *keys = arena_alloc(&groups->arena, sizeof *keys);
    groups->keys = keys;
    groups->members = arena_alloc(&groups->arena, count * sizeof(open_fit *));
    if (!keys || !groups->members)
        return FAIL_MEMORY(err);

    TRY(read_keys(members, &groups->arena, keys, err));
    for (size_t i = 0; i < count; i++)
        TRY(read_member(fit, path, json_array_get(sizes, i), &end, err));

    if (end != fit->file.size)
        return FIT_DAMAGED(err, "its length has changed");
    return groups_summarize(fit, root, err);
}

void groups_free(open_fit *fit) {
    fit_groups *groups = fit->groups;
    if (!groups)
        return;

    for (int i = 0; i < groups->count; i++) {
        fit_free_contents(groups->members[i]);
        if (groups->has_index)
            file_unmap(&groups->members[i]->file);
        free(groups->members[i]);
    }

    /* The united encoding only points into the members and the arena. */
    fit->encoding = (bnnd_encoding){0};
    arena_free(&groups->arena);
    free(groups);
}
