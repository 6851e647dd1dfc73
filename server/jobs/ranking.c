/* A row that is hard for one variant is hard for all, so a difference is taken row by row, and its
 * standard error is far smaller than the scores' own (Vehtari, Gelman and Gabry 2017). */
#include "server/jobs/ranking.h"

#include "server/formats/json.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    const member_file *file;
    double score;
} contender;

typedef struct {
    double mean, standard_error;
} estimate;

/* Of all the row's targets together. NULL has 0 for every row. */
static double log_density_at(const open_fit *fit, int64_t row) {
    double sum = 0;
    for (int t = 0; fit && t < fit->network.targets; t++)
        sum += fit->heldout[t * fit->heldout_count + row].log_density;
    return sum;
}

/* The weighted mean of fit minus base, over the rows that both could score. */
static estimate gain_of(const open_fit *fit, const open_fit *base, const bnnd_table *table) {
    const char *weighted_by = (base ? base : fit)->encoding.weights;
    const bnnd_column *weights = weighted_by ? bnnd_table_find(table, weighted_by) : NULL;
    double count = 0, total = 0, sum = 0, squares = 0;
    for (int pass = 0; pass < 2; pass++)
        for (int64_t row = 0; row < fit->heldout_count; row++) {
            const double gain = log_density_at(fit, row) - log_density_at(base, row);
            const double weight = weights ? weights->values[fit->heldout[row].row] : 1;
            if (isnan(gain) || weight == 0) continue;
            if (pass == 0)
                count++, total += weight, sum += weight * gain;
            else
                squares += pow(weight * (gain - sum / total), 2);
        }
    return (estimate){sum / total, sqrt(squares * count / (count - 1)) / total};
}

static bool same_field(const open_fit *a, const open_fit *b, const char *field) {
    return json_equal(json_object_get(a->description, field),
                      json_object_get(b->description, field));
}

static bool is_comparable(const open_fit *fit, const open_fit *first) {
    bool same = fit->heldout_count == first->heldout_count && same_field(fit, first, "targets") &&
                same_field(fit, first, "weights");
    for (int64_t row = 0; same && row < fit->heldout_count; row++)
        same = fit->heldout[row].row == first->heldout[row].row;
    return same;
}

typedef struct {
    sweep_standings *standings;
    contender *contenders;
    int count, left_out;
    open_fit *first, *best;
} contest;

static bnnd_status enter(contest *all, const member_file *file, bnnd_error *err) {
    open_fit *fit;
    TRY(fit_open(file->path.text, &fit, err));
    if (!all->first && fit->heldout_count > 0) all->first = fit;
    if (all->first && is_comparable(fit, all->first)) {
        const double score = gain_of(fit, NULL, all->standings->roster->table).mean;
        all->contenders[all->count++] = (contender){file, isnan(score) ? -INFINITY : score};
    } else {
        all->left_out += fit->heldout_count > 0;
    }
    if (fit != all->first) fit_close(fit);
    return BNND_OK;
}

static int by_score(const void *a, const void *b) {
    const contender *x = a, *y = b;
    if (x->score != y->score) return x->score > y->score ? -1 : 1;
    return x->file->member - y->file->member;
}

static bnnd_status place(contest *all, int rank, bnnd_error *err) {
    const member_file *file = all->contenders[rank].file;
    open_fit *fit;
    TRY(fit_open(file->path.text, &fit, err));
    if (rank == 0) all->best = fit;
    const estimate gain = gain_of(fit, all->best, all->standings->roster->table);
    if (rank > 0) fit_close(fit);
    json_t *item = json_array_get(all->standings->items, (size_t)file->member);
    TRY(json_put(item, "rank", json_integer(rank + 1), err));
    TRY(json_put(item, "difference", json_of_number(gain.mean), err));
    return json_put(item, "difference_se", json_of_number(gain.standard_error), err);
}

static bnnd_status hold(contest *all, const member_file *files, int count, bnnd_error *err) {
    for (int i = 0; i < count; i++) TRY(enter(all, &files[i], err));
    qsort(all->contenders, all->count, sizeof *all->contenders, by_score);
    for (int rank = 0; rank < all->count; rank++) TRY(place(all, rank, err));
    return BNND_OK;
}

bnnd_status rank_variants(sweep_standings *standings, const member_file *files, int count,
                          bnnd_notes *warnings, bnnd_error *err) {
    contest all = {standings, .contenders = calloc(MAX(count, 1), sizeof *all.contenders)};
    const bnnd_status status = all.contenders ? hold(&all, files, count, err) : FAIL_MEMORY(err);
    if (all.left_out > 0)
        bnnd_notes_add(warnings, "not_ranked",
                       "%d of the variants have other targets, weights or held-out rows than the "
                       "first, so they have no rank. Their `validation` still stands.",
                       all.left_out);
    fit_close(all.first);
    fit_close(all.best);
    free(all.contenders);
    return status;
}
