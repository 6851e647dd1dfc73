/* `bnnd fit`: runs a fit job with no daemon, from a table's file to a fit's file. It uses the same
 * runner as the daemon.
 *
 * It keeps its checkpoint in the folder OUTPUT.bnnd-work. An interrupted run leaves that folder
 * behind, and the same command then resumes from it. */
#include "bnnd/selftest.h"
#include "server/cli/commands.h"
#include "server/cli/fit_display.h"
#include "server/json/json.h"
#include "server/tables/table_append.h"
#include "server/tables/table_read.h"

#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    bnnd_names targets;
    const char *censored, *event;
    const char *from_fit, *add;
    const char *output, *job, *device, *tuning;
    int method; /* these three are negative where they are not given */
    int64_t seed;
    double max_seconds;
    bnnd_device_settings compute;
    table_options table;
} fit_flags;

static const field_spec flag_rows[] = {
    {"target", FIELD_STRINGS, offsetof(fit_flags, targets),
     .help = "The column to predict, or several parted by commas."},
    {"censored", FIELD_STRING, offsetof(fit_flags, censored),
     .help = "A column that is true, right or left where the target is only a bound."},
    {"event", FIELD_STRING, offsetof(fit_flags, event),
     .help = "A column that is 1 where the target was observed, and 0 where it is a lower bound."},
    {"from_fit", FIELD_STRING, offsetof(fit_flags, from_fit),
     .help = "A fit's file, whose chains, model and features to start from."},
    {"add", FIELD_STRING, offsetof(fit_flags, add),
     .help = "With --from-fit: a table of new rows. DATA then holds that fit's own."},
    {"output", FIELD_STRING, offsetof(fit_flags, output), .required = true,
     .help = "The file to write the fit to."},
    {"method", FIELD_CHOICE, offsetof(fit_flags, method), .help = "How to sample (auto).",
     .choices = bnnd_method_names, .choice_count = BNND_METHODS},
    {"seed", FIELD_INT64, offsetof(fit_flags, seed), .min = 0, .max = INFINITY,
     .help = "Makes the fit repeatable. Chosen and printed if absent."},
    {"max_seconds", FIELD_NUMBER, offsetof(fit_flags, max_seconds), .min = 0, .max = INFINITY,
     .above_min = true, .help = "A budget of compute time, inside which the fit is made whole."},
    {"job", FIELD_STRING, offsetof(fit_flags, job),
     .help = "A JSON file of a job's other fields, such as {\"model\": {\"hidden\": [50]}}. Flags "
             "win."},
    {"device", FIELD_STRING, offsetof(fit_flags, device),
     .help = "cpu, cuda[:N], opencl[:N], gpu or auto (auto)."},
    {"tuning", FIELD_STRING, offsetof(fit_flags, tuning),
     .help = "A fit's file, whose tuning to take, so that its seed repeats it bit for bit."},
    {"threads", FIELD_INT, offsetof(fit_flags, compute.threads), .min = 1, .max = 1024,
     .help = "Compute threads (the cores that the process may use)."},
    {NULL, FIELD_INLINE, offsetof(fit_flags, table), .members = &table_option_fields},
};
static const field_table flag_fields = {flag_rows, COUNT_OF(flag_rows)};

/* All that the command holds. Zeroed, it holds nothing. */
typedef struct {
    fit_flags flags;
    file_path folder;
    json_t *request;
    bnnd_table table; /* until the job takes it over */
    job_services services;
    loaded_job *job;
    job_output output;
    _Atomic int stop; /* never set: signals are polled for between steps */
    job_pace pace;
    int warnings_shown;
} fit_command_state;

/* ---- The job ---- */

static bnnd_status read_job_file(const char *path, json_t **out, bnnd_error *err) {
    text_buffer text = {0};
    bnnd_status status = text_read_file(&text, path, BNND_MAX_JSON_BYTES, err);
    if (status == BNND_OK)
        status = json_parse(text.bytes, text.size, out, err);
    text_free(&text);
    return status;
}

/* Parses the file of --job, applies the flags over it, and refuses what needs a daemon. */
static bnnd_status read_spec(fit_command_state *state, bnnd_error *err) {
    const fit_flags *flags = &state->flags;
    if (flags->job)
        TRY(read_job_file(flags->job, &state->request, err));
    else
        state->request = json_object();
    if (!state->request)
        return FAIL_MEMORY(err);
    if (flags->from_fit && json_is_object(state->request))
        TRY(json_put(state->request, "from_fit", json_of_string(flags->from_fit), err));
    if (flags->add && json_is_object(state->request))
        TRY(json_put(state->request, "add", json_of_string(flags->add), err));
    TRY(job_parse(&state->services, state->request, &state->job, err));

    job_spec *spec = &state->job->spec;
    if (spec->kind != JOB_FIT)
        return FAIL_FIELD(
            err, "kind",
            "This command makes one fit. To score a table, run bnnd predict; a sweep needs "
            "a daemon.");

    if (flags->targets.count > 0)
        spec->fit_request.data.roles.targets = flags->targets;
    if (flags->censored || flags->event) {
        spec->fit_request.data.roles.censored = flags->censored;
        spec->fit_request.data.roles.event = flags->event;
    }
    if (flags->device)
        spec->devices = (bnnd_names){&flags->device, 1};
    if (spec->devices.count > 1 || spec->executor != EXECUTOR_LOCAL)
        return FAIL_FIELD(err, spec->devices.count > 1 ? "device" : "executor",
                          "This command runs on one local device. For more, use a daemon.");

    if (flags->method >= 0)
        spec->fit_request.request.method = flags->method;
    if (flags->seed >= 0)
        spec->fit_request.request.seed = (uint64_t)flags->seed;
    if (flags->max_seconds > 0)
        spec->fit_request.request.max_seconds = flags->max_seconds;

    if (spec->fit_request.data.roles.targets.count == 0 && !spec->from_fit)
        return FAIL_FIELD(err, "target", "Name the column to predict with --target.");
    if (spec->fit_request.model.ref)
        return FAIL_FIELD(err, "model",
                          "Stored models belong to a daemon. Put the definition of \"%s\" itself "
                          "in `model`.",
                          spec->fit_request.model.ref);
    if (spec->fit_request.data.dataset || spec->name)
        fputs("warning: `dataset` and `name` belong to a daemon, and are ignored.\n", stderr);
    spec->fit_request.data.dataset =
        ""; /* loading requires one, but takes the table from `files` */
    return BNND_OK;
}

/* A seed that was chosen at random is saved in the work folder, so that repeating the command
 * resumes the same fit. */
static void restore_seed(fit_command_state *state) {
    if (state->flags.seed >= 0 || json_is_number(json_object_get(state->request, "seed")))
        return;

    FILE *file = fopen(path_join(state->folder.text, "seed").text, "rbe");
    uint64_t seed;
    if (file && fread(&seed, sizeof seed, 1, file) == 1)
        state->job->spec.fit_request.request.seed = seed;
    if (file)
        fclose(file);
}

/* ---- The tuning ---- */

static bnnd_status take_tuning(loaded_job *job, const json_t *tuning, bnnd_error *err) {
    json_t *copy = arena_keep(&job->arena, json_deep_copy(tuning));
    if (!copy)
        return FAIL_MEMORY(err);
    return tuning_parse(copy, &(field_context){.path = "tuning", .arena = &job->arena},
                        &job->spec.fit_request.tuning, err);
}

static bnnd_status take_tuning_of_fit(loaded_job *job, const char *path, bnnd_error *err) {
    open_fit *fit;
    TRY(fit_open(path, &fit, err));
    const json_t *tuning = json_object_get(fit->description, "tuning");
    const bnnd_status status =
        tuning ? take_tuning(job, tuning, err)
               : FAIL_FIELD(err, "tuning", "%s records no tuning. Leave out --tuning.", path);
    fit_close(fit);
    return status;
}

/* The device as the user gave it, or "". */
static const char *asked_device(const job_spec *spec) {
    const char *of_model = spec->fit_request.model.definition.device;
    return spec->devices.count ? spec->devices.items[0] : of_model ? of_model : "";
}

/* The tuning is saved in the work folder, so that the same command resumes with the same one, and
 * under "auto" on the same device. */
static bnnd_status save_tuning(const fit_command_state *state, bnnd_error *err) {
    json_t *saved = json_pack("{ss sO}", "asked", asked_device(&state->job->spec), "tuning",
                              json_object_get(state->job->pinned, "tuning"));
    return json_file_write(path_join(state->folder.text, "tuning").text, saved, err);
}

static bnnd_status restore_tuning(fit_command_state *state, bnnd_error *err) {
    const job_spec *spec = &state->job->spec;
    json_t *saved;
    if (spec->fit_request.tuning.given ||
        json_file_read(path_join(state->folder.text, "tuning").text, &saved, err) != BNND_OK)
        return BNND_OK;

    const json_t *tuning = json_object_get(saved, "tuning");
    const bool is_same = strcmp(json_string_member(saved, "asked"), asked_device(spec)) == 0;
    const bnnd_status status = tuning && is_same ? take_tuning(state->job, tuning, err) : BNND_OK;
    json_decref(saved);
    return status;
}

/* ---- Opening ---- */

static bnnd_status add_rows(fit_command_state *state, bnnd_notes *warnings, bnnd_error *err) {
    bnnd_table more;
    TRY(table_read_path(state->job->spec.fit_request.add, &state->flags.table, &more, warnings,
                        err));
    const bnnd_status status = table_append(&state->table, &more, state->flags.table.fit, err);
    bnnd_table_free(&more);
    return status;
}

/* With `from_fit`, numbers and dates are read in the same way as for that fit. */
static bnnd_status read_table(const char *path, fit_command_state *state, bnnd_error *err) {
    open_fit *start = NULL;
    if (state->job->spec.from_fit)
        TRY(fit_open(state->job->spec.from_fit, &start, err));
    state->flags.table.fit = start ? &start->encoding : NULL;
    state->flags.table.is_pooled = true;

    bnnd_notes warnings = {0};
    bnnd_status status = table_read_path(path, &state->flags.table, &state->table, &warnings, err);
    if (status == BNND_OK && state->job->spec.fit_request.add)
        status = add_rows(state, &warnings, err);
    fit_close(start);
    if (status == BNND_OK)
        print_notes(stderr, "warning", &warnings, 0);
    return status;
}

static bnnd_status open_job(fit_command_state *state, bnnd_error *err) {
    loaded_job *job = state->job;
    state->services.files = (job_files){
        .table = &state->table, .fit = job->spec.from_fit, .output = state->flags.output};
    TRY(bnnd_devices_open_checked(state->flags.compute, &state->services.devices, err));
    TRY(tuner_open(state->services.devices, NULL, &state->services.tuner, err));
    TRY(job_load(job, err));

    job->home = state->folder;
    job->stop = &state->stop;
    TRY(job->executor->open(job, err));
    state->pace = pace_from(runner_progress(job));

    TRY(save_tuning(state, err));
    const uint64_t *seed = &job->spec.fit_request.request.seed;
    return file_replace(path_join(state->folder.text, "seed").text, seed, sizeof *seed, err);
}

/* ---- The fit ---- */

static bnnd_status sample(fit_command_state *state, const sigset_t *stop_signals, bnnd_error *err) {
    while (!runner_progress(state->job).computed) {
        show_warnings(state->job, &state->warnings_shown);
        show_progress(state->job, state->pace);
        if (sigtimedwait(stop_signals, NULL, &(struct timespec){0}) > 0) {
            TRY(runner_save(state->job, err));
            return FAIL(err, BNND_CONFLICT, "interrupted",
                        "Interrupted. The same command continues from %s; remove that folder to "
                        "start afresh.",
                        state->folder.text);
        }
        TRY(state->job->executor->step(state->job, err));
    }
    show_progress(state->job, state->pace);
    return BNND_OK;
}

static bool is_file(const char *path, const struct stat *file) {
    struct stat other;
    return path && stat(path, &other) == 0 && other.st_dev == file->st_dev &&
           other.st_ino == file->st_ino;
}

static bnnd_status check_output(const fit_flags *flags, const char *data, bnnd_error *err) {
    struct stat info;
    if (stat(flags->output, &info) != 0)
        return BNND_OK;
    if (!S_ISREG(info.st_mode))
        return FAIL_FIELD(err, "output", "%s is not an ordinary file. Name one to write.",
                          flags->output);
    if (is_file(data, &info) || is_file(flags->job, &info) || is_file(flags->add, &info))
        return FAIL_FIELD(err, "output",
                          "The fit would replace its own input, %s. Name another "
                          "file to write.",
                          flags->output);
    return BNND_OK;
}

static bnnd_status make_fit(cli_call *call, fit_command_state *state, bnnd_error *err) {
    TRY(cli_flags(call, &state->flags, err));
    const char *output = state->flags.output;
    TRY(check_output(&state->flags, cli_operand(call, 0), err));
    if (snprintf(state->folder.text, sizeof state->folder.text, "%s.bnnd-work", output) >=
        (int)sizeof state->folder.text)
        return FAIL_FIELD(err, "output", "The output's path is too long. Choose a shorter one.");

    TRY(read_spec(state, err));
    restore_seed(state);
    TRY(state->flags.tuning ? take_tuning_of_fit(state->job, state->flags.tuning, err)
                            : restore_tuning(state, err));
    TRY(read_table(cli_operand(call, 0), state, err));

    sigset_t stop_signals;
    cli_block_stop_signals(&stop_signals);
    TRY(open_job(state, err));
    TRY(sample(state, &stop_signals, err));

    TRY(state->job->executor->finish(state->job, &state->output, err));
    show_warnings(state->job, &state->warnings_shown);
    clear_progress();
    show_outcome(state->job, output, state->output.description);
    return BNND_OK;
}

static bnnd_status run(cli_call *call, bnnd_error *err) {
    fit_command_state state = {
        .flags = {.method = -1, .seed = -1, .max_seconds = -1},
        .services = {.default_device = "auto",
                     .is_default_auto = true,
                     .executors = {local_executor, local_executor}},
    };
    const bnnd_status status = make_fit(call, &state, err);
    if (status != BNND_OK)
        clear_progress();

    json_decref(state.output.description);
    job_free(state.job);
    if (status == BNND_OK)
        folder_remove(state.folder.text);
    tuner_close(state.services.tuner);
    bnnd_devices_close(state.services.devices);
    bnnd_table_free(&state.table);
    json_decref(state.request);
    return status;
}

const cli_command fit_command = {
    .name = "fit",
    .operands = "DATA",
    .summary = "Fits a model to a table, with no daemon, and writes the fit to a file.",
    .flags = &flag_fields,
    .short_flags = "o",
    .run = run,
};
