/* Makes a sweep's own fit, which holds all the members and predicts each row by its group's. */
#include "server/fits/groups.h"
#include "server/jobs/kinds/sweep/results.h"
#include "server/json/json.h"

#include <unistd.h>

/* The store's file is preferred to the task's, which may be on another file system. It is absent if
 * the member was deleted while the job was stopped. */
static const char *path_of(const sweep_results *results, const member_file *file, const char *id,
                           memory_arena *arena) {
    const file_path stored = fit_stored_path(results->store, id);
    return access(stored.text, F_OK) == 0 ? arena_string(arena, stored.text) : file->path.text;
}

bnnd_status write_groups_fit(loaded_job *job, const sweep_results *results,
                             const member_file *files, int count, const bnnd_notes *warnings,
                             job_output *out, bnnd_error *err) {
    json_t *members = arena_keep(&job->arena, json_array());
    const char **paths = arena_alloc(&job->arena, sizeof *paths * (size_t)count);
    if (!paths)
        return FAIL_MEMORY(err);

    for (int i = 0; i < count; i++) {
        const json_t *item = json_array_get(results->items, (size_t)files[i].member);
        json_t *key = json_object_get(item, "key"), *id = json_object_get(item, "fit");
        TRY(json_push(members, json_pack("{sO sO}", "key", key, "fit", id), err));
        paths[i] = path_of(results, &files[i], json_string_value(id), &job->arena);
        if (!paths[i])
            return FAIL_MEMORY(err);
    }

    const groups_source source = {.by = results->members->by->name,
                                  .members = members,
                                  .paths = paths,
                                  .seed = job->spec.fit_request.request.seed,
                                  .partial = !out->is_whole,
                                  .warnings = warnings};

    file_path path;
    TRY(job_begin_fit(job, out, &path, err));
    return groups_write(&source, path.text, &out->description, err);
}
