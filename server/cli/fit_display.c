#include "server/cli/fit_display.h"

#include "server/json/json.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

void print_notes(FILE *to, const char *label, const bnnd_notes *notes, int first) {
    for (int i = first; i < notes->count; i++)
        fprintf(to, "%s: %s\n", label, notes->items[i].message);
}

void clear_progress(void) {
    if (isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
}

void show_progress(const loaded_job *job, job_pace pace) {
    enum { WIDTH = 30 };
    if (!isatty(STDERR_FILENO))
        return;

    const job_progress progress = runner_progress(job);
    const double eta = pace_eta(pace, progress);
    char bar[WIDTH + 1] = "";
    for (int i = 0; i < WIDTH; i++)
        bar[i] = i < (int)(WIDTH * progress.fraction) ? '#' : '.';

    fprintf(stderr, "\r\033[K%s %3.0f%% %s", bar, 100 * progress.fraction, progress.phase);
    if (isfinite(eta))
        fprintf(stderr, ", %.0f s to go", ceil(eta));
}

void show_warnings(const loaded_job *job, int *shown) {
    bnnd_notes warnings;
    json_decref(job->kind->describe(job, &warnings));
    if (warnings.count > *shown)
        clear_progress();
    print_notes(stderr, "warning", &warnings, *shown);
    *shown = warnings.count;
}

static void show_scores(json_t *validation) {
    const json_t *linear = json_object_get(json_object_get(validation, "baselines"), "linear");
    const char *target;
    json_t *scores;
    json_object_foreach (json_object_get(validation, "scores"), target, scores) {
        const char *score = json_object_get(scores, "concordance") ? "concordance"
                            : json_object_get(scores, "rmse")      ? "rmse"
                                                                   : "accuracy";
        printf("held out, %s: %s %.4g, against %.4g for a linear model\n", target, score,
               json_to_number(json_object_get(scores, score)),
               json_to_number(json_object_get(json_object_get(linear, target), score)));
    }
}

/* Prints the few features with the highest permutation importance. */
static void show_importance(json_t *validation) {
    enum { SHOWN = 5 };
    double ceiling = INFINITY;
    for (int shown = 0; shown < SHOWN; shown++) {
        const char *feature, *best = NULL;
        json_t *value;
        double highest = 0;
        json_object_foreach (json_object_get(validation, "importance"), feature, value) {
            if (!(json_to_number(value) > highest && json_to_number(value) < ceiling))
                continue;
            highest = json_to_number(value);
            best = feature;
        }

        if (!best)
            break;
        printf("%s %s %.3g", shown ? "," : "importance:", best, highest);
        ceiling = highest;
    }
    if (isfinite(ceiling))
        printf("\n");
}

void show_outcome(const loaded_job *job, const char *path, const json_t *description) {
    const json_t *diagnostics = json_object_get(description, "diagnostics");
    printf("%s: %s on %s, seed %" PRIu64 ", %.1f s\n", path,
           json_string_member(description, "method"),
           bnnd_device_describe(job->devices.items[0]).id, job->spec.fit_request.request.seed,
           runner_progress(job).cost.seconds);

    if (job->device_reason[0])
        puts(job->device_reason);

    show_scores(json_object_get(description, "validation"));
    show_importance(json_object_get(description, "validation"));

    printf("verdict: %s\n", json_string_value(json_object_get(diagnostics, "verdict")));
    bnnd_notes reasons = {0};
    json_to_notes(json_object_get(diagnostics, "reasons"), &reasons);
    print_notes(stdout, "reason", &reasons, 0);
}
