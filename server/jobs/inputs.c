/* Finds what a job's spec names: its devices, and its table and fits, in the store or in files. */
#include "server/jobs/job.h"

#include "server/json/json.h"
#include "server/store/datasets.h"
#include "server/tables/table_append.h"

#include <string.h>

/* ---- Devices ---- */

static bnnd_status add_device(const job_services *services, const char *name, device_list *list,
                              bnnd_error *err) {
    bnnd_device *device;
    TRY(job_blame("device", bnnd_devices_get(services->devices, name, &device, err), err));
    for (int i = 0; i < list->count; i++)
        if (list->items[i] == device)
            return BNND_OK;
    list->items[list->count++] = device;
    return BNND_OK;
}

static bnnd_status blame_tuning(bnnd_status status, bnnd_error *err) {
    if (status != BNND_OK)
        field_blame_within(err, "tuning");
    return status;
}

static bool comes_to_auto(const job_services *services, bnnd_names names) {
    if (names.count == 0)
        return services->is_default_auto;
    return names.count == 1 && strcmp(names.items[0], "auto") == 0;
}

/* A job whose tasks run elsewhere still needs a device here, to merge on. */
bnnd_status job_find_devices(loaded_job *job, const char *usual, bnnd_error *err) {
    bnnd_names names = job->spec.devices;
    if (names.count == 0 && usual)
        names = (bnnd_names){.items = &usual, .count = 1};
    if (job->executor->is_remote)
        TRY(job->executor->choose_device(job, names, err));

    job->is_device_auto = !job->executor->is_remote && comes_to_auto(job->services, names);
    const char *tuned_for = job->spec.fit_request.tuning.device;
    if (job->is_device_auto && tuned_for)
        return blame_tuning(add_device(job->services, tuned_for, &job->devices, err), err);
    if (names.count == 0 || job->executor->is_remote)
        return add_device(job->services, job->services->default_device, &job->devices, err);

    for (int i = 0; i < names.count; i++)
        TRY(add_device(job->services, names.items[i], &job->devices, err));
    return BNND_OK;
}

bool job_is_for_gpus(const loaded_job *job) {
    if (job->remote_device)
        return strcmp(job->remote_device, "cpu") != 0;
    return !bnnd_device_describe(job->devices.items[0]).serial_blocks;
}

int job_host_threads(const loaded_job *job) {
    bnnd_device *cpu;
    if (bnnd_devices_get(job->services->devices, "cpu", &cpu, &(bnnd_error){0}) != BNND_OK)
        return 1;
    return bnnd_device_describe(cpu).units;
}

const job_executor *pinned_executor(const job_services *services, const json_t *pinned) {
    int index = EXECUTORS - 1;
    while (index > EXECUTOR_LOCAL &&
           strcmp(json_string_member(pinned, "executor"), executor_names[index]) != 0)
        index--;
    return &services->executors[index];
}

device_list pinned_devices(const job_services *services, const json_t *pinned) {
    const json_t *named = json_object_get(pinned, "device");
    device_list list = {0};
    if (pinned_executor(services, pinned)->is_remote)
        return list;

    for (size_t i = 0; i < CLAMP(json_array_size(named), 1, BNND_MAX_JOB_DEVICES); i++) {
        const char *name =
            json_string_value(json_is_array(named) ? json_array_get(named, i) : named);
        if (!name || add_device(services, name, &list, &(bnnd_error){0}) != BNND_OK)
            return (device_list){0};
    }
    return list;
}

/* ---- Tables and fits ---- */

bnnd_status job_open_fit(loaded_job *job, const char *field, const char *ref, open_fit **out,
                         bnnd_error *err) {
    resource_store *store = job->services->store;
    if (!store)
        return fit_open(job->services->files.fit, out, err);
    TRY(job_blame(field, store_resolve(store, KIND_FIT, ref, &job->fit, err), err));
    return job_blame(field, fit_open(fit_stored_path(store, job->fit.text).text, out, err), err);
}

static bnnd_status load_stored_table(loaded_job *job, const open_fit *start, bnnd_table *out,
                                     bnnd_error *err) {
    resource_store *store = job->services->store;
    const char *ref = job->spec.fit_request.data.dataset;
    if (ref)
        return dataset_load(store, ref, &job->dataset, out, err);

    const bnnd_status status = start->dataset
                                   ? dataset_load(store, start->dataset, &job->dataset, out, err)
                                   : BNND_NOT_FOUND;
    if (status != BNND_NOT_FOUND)
        return status;
    if (job->spec.fit_request.add) {
        bnnd_error_set(err, BNND_CONFLICT, "dataset_gone", "dataset", NULL, 0,
                       "The old rows are gone: the dataset of the fit %s is not on this server, so "
                       "there is nothing to add to. Upload them again, and name them in `dataset`.",
                       job->fit.text);
        return BNND_CONFLICT;
    }
    return FAIL_FIELD(err, "dataset",
                      "The dataset of the fit %s is not on this server. Upload it, and name it in "
                      "`dataset`.",
                      job->fit.text);
}

/* Appends the rows of `add`, and writes the whole as the job's dataset. That becomes a resource
 * together with the job. */
static bnnd_status add_rows(loaded_job *job, const open_fit *start, bnnd_table *table,
                            bnnd_error *err) {
    resource_store *store = job->services->store;
    resource_id added;
    file_path path;
    bnnd_table more;
    TRY(dataset_find(store, job->spec.fit_request.add, "add", &added, &path, err));
    TRY(json_put(job->pinned, "add", json_string(added.text), err));
    TRY(table_file_read(path.text, &more, err));
    const bnnd_status status =
        job_blame("add", table_append(table, &more, &start->encoding, err), err);
    bnnd_table_free(&more);
    TRY(status);

    job->dataset = store_new_id(KIND_DATASET);
    job->new_dataset = dataset_describe(table, NULL);
    return job->new_dataset ? dataset_save(store, job->dataset.text, table, err) : FAIL_MEMORY(err);
}

/* An update repeats the settings of a method that the user chose. */
static bnnd_status inherit_settings(loaded_job *job, const open_fit *start, bnnd_error *err) {
    const open_fit *earlier = start->groups ? start->groups->members[0] : start;
    if (earlier->origin.automatic >> BNND_CHOICE_METHOD & 1 ||
        job->spec.fit_request.request.method != BNND_METHODS)
        return BNND_OK;
    return job_spec_inherit(&job->spec, earlier->description, &job->arena, err);
}

bnnd_status job_load_table(loaded_job *job, const open_fit *start, bnnd_table *out,
                           bnnd_error *err) {
    const job_files *files = &job->services->files;
    if (job->spec.fit_request.add)
        TRY(inherit_settings(job, start, err));
    if (job->services->store) {
        TRY(load_stored_table(job, start, out, err));
        const bool is_joined = job->is_resumed || !job->spec.fit_request.add;
        return is_joined ? BNND_OK : add_rows(job, start, out, err);
    }
    if (files->table) {
        *out = *files->table;
        *files->table = (bnnd_table){0};
        return BNND_OK;
    }

    /* The fits that are made of it record the id that it has in the store that it came from. */
    snprintf(job->dataset.text, sizeof job->dataset.text, "%s",
             json_string_member(job->pinned, "dataset"));
    return table_file_read(files->table_file.text, out, err);
}

bnnd_status job_open_table(loaded_job *job, int64_t capacity, table_window **out, bnnd_error *err) {
    resource_store *store = job->services->store;
    if (!store)
        return table_window_open(job->services->files.table_file.text, capacity, out, err);
    return dataset_open(store, job->spec.fit_request.data.dataset, &job->dataset, capacity, out,
                        err);
}

bnnd_status job_begin_fit(const loaded_job *job, job_output *out, file_path *path,
                          bnnd_error *err) {
    resource_store *store = job->services->store;
    if (!store) {
        snprintf(path->text, sizeof path->text, "%s", job->services->files.output);
        return BNND_OK;
    }
    if (!out->fit.text[0])
        out->fit = store_new_id(KIND_FIT);
    *path = fit_stored_path(store, out->fit.text);
    return folder_make(store_folder(store, KIND_FIT, out->fit.text).text, err);
}
