/* `GET /metrics`, for Prometheus. No label comes from a user, so their number stays small. */
#include "bnnd/version.h"
#include "server/api/routes.h"
#include "server/api/server.h"
#include "server/http/prometheus.h"

#include <dirent.h>
#include <string.h>
#include <unistd.h>

static void labelled(text_buffer *text, const char *name, const char *label, const char *word,
                     double value) {
    char labels[64];
    snprintf(labels, sizeof labels, "%s=\"%.32s\"", label, word);
    metric_sample(text, name, labels, value);
}

typedef struct {
    job_scheduler *scheduler;
    int queued, running;
} job_counts;

/* The store does not record when a job starts, so the scheduler is asked for the current state. */
static bnnd_status count_unfinished(void *context, const stored_resource *job, bnnd_error *err) {
    job_counts *counts = context;
    TRY(scheduler_show(counts->scheduler, job->id.text, job->document, err));
    const char *state = json_string_value(json_object_get(job->document, "state"));
    if (state && strcmp(state, "queued") == 0)
        counts->queued++;
    else
        counts->running++;
    return BNND_OK;
}

static bnnd_status write_jobs(api_server *server, text_buffer *text, bnnd_error *err) {
    static const char *const endings[] = {"succeeded", "failed", "cancelled"};
    job_counts counts = {.scheduler = server->jobs};
    TRY(store_each(server->store, KIND_JOB, &(store_range){.only_unfinished = true},
                   count_unfinished, &counts, err));

    metric_heading(text, "bnnd_jobs", "gauge", "The jobs that the store holds.");
    labelled(text, "bnnd_jobs", "state", "queued", counts.queued);
    labelled(text, "bnnd_jobs", "state", "running", counts.running);
    for (int i = 0; i < COUNT_OF(endings); i++) {
        int64_t count;
        TRY(store_count(server->store, KIND_JOB, endings[i], &count, err));
        labelled(text, "bnnd_jobs", "state", endings[i], (double)count);
    }
    return BNND_OK;
}

static bnnd_status write_store(resource_store *store, text_buffer *text, bnnd_error *err) {
    int64_t count;
    metric_heading(text, "bnnd_resources", "gauge", "What the store holds.");
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        TRY(store_count(store, kind, NULL, &count, err));
        labelled(text, "bnnd_resources", "kind", resource_kinds[kind].singular, (double)count);
    }

    TRY(store_usage(store, &count, err));
    metric_single(text, "bnnd_store_bytes", "gauge", "What counts against the quota.",
                  (double)count);
    return BNND_OK;
}

static void write_devices(bnnd_devices *devices, text_buffer *text) {
    static const char *const gauges[][2] = {
        {"bnnd_device_up", "0 for a device that is lost or cannot be used."},
        {"bnnd_device_memory_bytes", "The memory that a device has."},
        {"bnnd_device_allocated_bytes", "The memory that this daemon holds there."}};
    bnnd_device_info infos[LISTED_DEVICES];
    const int count = bnnd_devices_list_loaded(devices, infos, LISTED_DEVICES);

    for (int g = 0; g < COUNT_OF(gauges); g++) {
        metric_heading(text, gauges[g][0], "gauge", gauges[g][1]);
        for (const bnnd_device_info *info = infos; info < infos + count; info++) {
            const size_t values[] = {info->available, info->memory_bytes, info->allocated_bytes};
            labelled(text, gauges[g][0], "device", info->id, (double)values[g]);
        }
    }
}

static void write_memory(const memory_budget *budget, text_buffer *text) {
    static const char *const uses[MEMORY_USES] = {[MEMORY_CONNECTIONS] = "connections",
                                                  [MEMORY_REQUESTS] = "requests",
                                                  [MEMORY_JOBS] = "jobs",
                                                  [MEMORY_CACHES] = "caches"};
    metric_single(text, "bnnd_memory_limit_bytes", "gauge", "The --max-memory in force.",
                  (double)budget->limit);
    metric_heading(text, "bnnd_memory_held_bytes", "gauge", "What is drawn on that budget.");
    for (int use = 0; use < MEMORY_USES; use++)
        labelled(text, "bnnd_memory_held_bytes", "use", uses[use], (double)budget->held[use]);
}

/* This metric and the next are left out on a system that has no /proc. */
static void write_resident_bytes(text_buffer *text) {
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return;

    char line[128], *resident = line;
    if (fgets(line, sizeof line, file) && strtod(line, &resident) > 0)
        metric_single(text, "process_resident_memory_bytes", "gauge", "Memory in use.",
                      strtod(resident, NULL) * (double)sysconf(_SC_PAGESIZE));
    fclose(file);
}

static void write_open_files(text_buffer *text) {
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;

    int count = -1; /* leaves out the descriptor that opendir itself holds */
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    metric_single(text, "process_open_fds", "gauge", "Open file descriptors.", count);
}

static void write_process(const api_server *server, text_buffer *text) {
    struct timespec used = {0};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    metric_single(text, "process_cpu_seconds_total", "counter", "User and system time.",
                  (double)used.tv_sec + 1e-9 * (double)used.tv_nsec);
    metric_single(text, "process_start_time_seconds", "gauge", "Since 1970.", server->started);
    write_resident_bytes(text);
    write_open_files(text);
}

static bnnd_status metrics(api_server *server, http_request *request, bnnd_error *err) {
    text_buffer text = {0};
    metric_heading(&text, "bnnd_build_info", "gauge", "Always 1.");
    labelled(&text, "bnnd_build_info", "version", BNND_VERSION, 1);

    bnnd_status status = write_jobs(server, &text, err);
    if (status == BNND_OK)
        status = write_store(server->store, &text, err);
    write_devices(server->devices, &text);
    write_memory(&server->memory, &text);
    write_process(server, &text);
    request_write_metrics(request, &text);
    return reply_text_if_ok(request, status, MEDIA_PROMETHEUS, &text, err);
}

static const http_route rows[] = {
    {"GET", "/metrics", metrics, "Gives the metrics, for Prometheus.", .media = MEDIA_PROMETHEUS},
};
const route_table metrics_routes = {rows, COUNT_OF(rows)};
