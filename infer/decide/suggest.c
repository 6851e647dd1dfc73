/* Searches for the rows with the highest acquisition score, one after another.
 *
 * A pool of rows is evaluated once: the best of the candidates, or else random points, some of them
 * near the best fitted rows. Within bounds, the pool's best then climb by random moves that shrink.
 * That needs no gradient, so numbers, steps and categories are all searched alike. */
#include "infer/decide/acquisition.h"
#include "infer/decide/domain.h"
#include "infer/decide/interpolation.h"

#include "bnnd/util.h"
#include "infer/predict/predictor.h"
#include "infer/statistics/order.h"
#include "infer/statistics/vectors.h"

#include <stdlib.h>

const char *const bnnd_goal_names[BNND_GOALS] = {
    [BNND_MINIMIZE] = "minimize", [BNND_MAXIMIZE] = "maximize", [BNND_LEARN] = "learn"};

enum { SPREAD_ROWS = 1024, NEARBY_ROWS = 512, POOL_ROWS = SPREAD_ROWS + NEARBY_ROWS };
enum { LEADERS = 4 }; /* the best fitted rows, near which the pool has points */
enum { CLIMBERS = 8, MOVES = 16, ROUNDS = 14, TRIAL_ROWS = CLIMBERS * MOVES };
enum { MOST_VALUES_OF_ROW = 2048, FEWEST_DRAWS = 8 }; /* outcomes times draws */

/* Of a move, as a share of each feature's range. */
static const double FIRST_RADIUS = 0.2, LAST_RADIUS = 0.001;

/* Values that differ by less than this share of their range count as the same: beside a fitted row,
 * and within a batch. A large batch may be denser. */
static const double FITTED_RESOLUTION = 5e-4, BATCH_RESOLUTION = 0.02;

/* The score of a row that has been chosen already. */
static const double TAKEN = -1;

/* Rows, with their outcomes and scores. */
typedef struct {
    bnnd_rows rows;
    evaluated_rows evaluated;
    bnnd_keyed *ranked; /* by their negated scores, with as many again for sorting */
} row_set;

typedef struct {
    bnnd_surface surface;
    const bnnd_suggest_query *query;
    search_space space;
    acquisition acquisition;
    interpolation interpolation;
    row_set pool, trials, climbers;
    bnnd_rows *chosen;
    double *point; /* [feature] */
} search;

static bnnd_status row_set_open(const search *s, int count, row_set *out, bnnd_error *err) {
    const size_t cells = (size_t)count * s->surface.outcome_count;
    out->evaluated.outcomes = malloc(sizeof(double) * cells * s->acquisition.draws);
    out->evaluated.noise = malloc(sizeof(double) * cells);
    out->ranked = calloc(2 * (size_t)count, sizeof *out->ranked);
    if (!out->evaluated.outcomes || !out->evaluated.noise || !out->ranked)
        return FAIL_MEMORY(err);
    return bnnd_rows_for_values(s->surface.encoding, count, &out->rows, err);
}

static void row_set_close(row_set *set) {
    bnnd_rows_free(&set->rows);
    free(set->evaluated.outcomes);
    free(set->evaluated.noise);
    free(set->ranked);
}

static const double *point_of(const bnnd_rows *rows, int64_t row) {
    return rows->values + row * rows->features;
}

/* Evaluates some rows, which need not be the set's own, into its outcomes. */
static bnnd_status evaluate(const search *s, const bnnd_rows *rows, int64_t first, int64_t count,
                            row_set *set, bnnd_error *err) {
    const bnnd_rows some = bnnd_rows_view(rows, first, count);
    set->evaluated.count = count;
    TRY(bnnd_predict_outcomes(&s->surface, &some, set->evaluated.outcomes, set->evaluated.noise,
                              err));
    for (int64_t row = 0; row < count; row++)
        interpolate(&s->interpolation, set->evaluated.outcomes + row * s->interpolation.draws);
    return BNND_OK;
}

/* ---- Scores ---- */

static bool is_among(const search *s, const double *point, const bnnd_rows *rows,
                     double resolution) {
    for (int64_t row = 0; row < rows->count; row++)
        if (space_is_same(&s->space, point, point_of(rows, row), resolution))
            return true;
    return false;
}

/* Trying a fitted row again can teach, but cannot improve on it. */
static double score_of(const search *s, const double *point, evaluated_rows evaluated,
                       int64_t row) {
    if (is_among(s, point, s->chosen, fmin(BATCH_RESOLUTION, 0.25 / s->query->count)))
        return TAKEN;
    if (s->query->goal != BNND_LEARN && is_among(s, point, s->query->tried, FITTED_RESOLUTION))
        return 0;
    return acquisition_score(&s->acquisition, evaluated, row);
}

static void score_rows(const search *s, row_set *set) {
    for (int64_t row = 0; row < set->evaluated.count; row++)
        set->ranked[row] =
            (bnnd_keyed){-score_of(s, point_of(&set->rows, row), set->evaluated, row), row};
}

static void rank_rows(const search *s, row_set *set) {
    score_rows(s, set);
    bnnd_sort_keyed(set->ranked, set->ranked + set->evaluated.count, set->evaluated.count);
}

/* The row's mean outcome, with the sign that makes less better. */
static double loss_of(const search *s, evaluated_rows evaluated, int64_t row) {
    const int draws = s->acquisition.draws;
    const double mean = mean_of(evaluated.outcomes + row * s->surface.outcome_count * draws, draws);
    return !isfinite(mean) ? INFINITY : s->query->goal == BNND_MINIMIZE ? mean : -mean;
}

/* Keeps `leaders` sorted by their loss. An empty place has the index -1. */
static void offer_leader(bnnd_keyed leaders[LEADERS], bnnd_keyed row) {
    for (int i = 0; i < LEADERS && row.index >= 0; i++)
        if (leaders[i].index < 0 || row.key < leaders[i].key) {
            const bnnd_keyed displaced = leaders[i];
            leaders[i] = row;
            row = displaced;
        }
}

/* Sets what there is to improve on: the fitted rows within the bounds. Without any, it is the row
 * of the pool that looks best. */
static bnnd_status add_incumbents(search *s, bnnd_keyed leaders[LEADERS], bnnd_error *err) {
    const bnnd_rows *tried = s->query->tried;
    bool any = false;
    for (int64_t first = 0; first < tried->count; first += TRIAL_ROWS) {
        TRY(evaluate(s, tried, first, MIN(TRIAL_ROWS, tried->count - first), &s->trials, err));
        const evaluated_rows evaluated = s->trials.evaluated;
        for (int64_t i = 0; i < evaluated.count; i++) {
            offer_leader(leaders, (bnnd_keyed){loss_of(s, evaluated, i), first + i});
            if (!space_contains(&s->space, point_of(tried, first + i)))
                continue;
            acquisition_add(&s->acquisition, evaluated, i);
            any = true;
        }
    }
    if (any)
        return BNND_OK;

    int64_t best = 0;
    for (int64_t row = 1; row < s->pool.evaluated.count; row++)
        if (loss_of(s, s->pool.evaluated, row) < loss_of(s, s->pool.evaluated, best))
            best = row;
    acquisition_add(&s->acquisition, s->pool.evaluated, best);
    return BNND_OK;
}

/* ---- The pool ---- */

static bnnd_status spread_pool(search *s, bnnd_error *err) {
    const bnnd_rows *candidates = s->query->candidates;
    const int64_t count = candidates ? MIN(candidates->count, POOL_ROWS) : SPREAD_ROWS;
    for (int64_t row = 0; row < count; row++) {
        if (candidates) {
            bnnd_rows_copy_inputs(&s->pool.rows, row, candidates,
                                  bnnd_spread(row, count, candidates->count));
            continue;
        }
        space_draw_anywhere(&s->space, s->point);
        bnnd_set_features(s->surface.encoding, s->point, &s->pool.rows, row);
    }
    return evaluate(s, &s->pool.rows, 0, count, &s->pool, err);
}

static bnnd_status add_points_near(search *s, const bnnd_keyed leaders[LEADERS], bnnd_error *err) {
    if (leaders[0].index < 0)
        return BNND_OK;
    for (int i = 0; i < NEARBY_ROWS; i++) {
        const int64_t leader = MAX(leaders[i % LEADERS].index, 0);
        const double radius = FIRST_RADIUS * pow(0.1, (double)i / NEARBY_ROWS);
        space_draw_near(&s->space, point_of(s->query->tried, leader), radius, s->point);
        bnnd_set_features(s->surface.encoding, s->point, &s->pool.rows, SPREAD_ROWS + i);
    }

    const size_t cells = (size_t)SPREAD_ROWS * s->surface.outcome_count;
    row_set rest = {.evaluated = {s->pool.evaluated.outcomes + cells * s->acquisition.draws,
                                  s->pool.evaluated.noise + cells}};
    s->pool.evaluated.count = POOL_ROWS;
    return evaluate(s, &s->pool.rows, SPREAD_ROWS, NEARBY_ROWS, &rest, err);
}

/* `ranked` has room for twice the candidates. */
static bnnd_status pool_best_candidates(search *s, bnnd_keyed *ranked, bnnd_error *err) {
    const bnnd_rows *candidates = s->query->candidates;
    for (int64_t first = 0; first < candidates->count; first += POOL_ROWS) {
        TRY(evaluate(s, candidates, first, MIN(POOL_ROWS, candidates->count - first), &s->pool,
                     err));
        for (int64_t i = 0; i < s->pool.evaluated.count; i++)
            ranked[first + i] = (bnnd_keyed){
                -score_of(s, point_of(candidates, first + i), s->pool.evaluated, i), first + i};
    }
    bnnd_sort_keyed(ranked, ranked + candidates->count, candidates->count);

    /* Copies of a row have one score, and would crowd out the others. */
    int64_t count = 0;
    for (int64_t i = 0; i < candidates->count && count < POOL_ROWS; i++) {
        const bnnd_rows pooled = bnnd_rows_view(&s->pool.rows, 0, count);
        const bool is_tied = i > 0 && ranked[i].key == ranked[i - 1].key;
        if (!is_tied || !is_among(s, point_of(candidates, ranked[i].index), &pooled, 0))
            bnnd_rows_copy_inputs(&s->pool.rows, count++, candidates, ranked[i].index);
    }
    return evaluate(s, &s->pool.rows, 0, count, &s->pool, err);
}

static bnnd_status fill_pool(search *s, bnnd_error *err) {
    TRY(spread_pool(s, err));
    TRY(acquisition_open(&s->acquisition, s->pool.evaluated, s->query->count, err));

    bnnd_keyed leaders[LEADERS];
    for (int i = 0; i < LEADERS; i++)
        leaders[i] = (bnnd_keyed){.index = -1};
    if (s->query->goal != BNND_LEARN)
        TRY(add_incumbents(s, leaders, err));

    const bnnd_rows *candidates = s->query->candidates;
    if (!candidates)
        return add_points_near(s, leaders, err);
    if (candidates->count <= POOL_ROWS)
        return BNND_OK;

    bnnd_keyed *ranked = malloc(2 * sizeof *ranked * candidates->count);
    const bnnd_status status = ranked ? pool_best_candidates(s, ranked, err) : FAIL_MEMORY(err);
    free(ranked);
    return status;
}

/* ---- Choosing ---- */

static bnnd_status climb(search *s, int climbers, double radius, bnnd_error *err) {
    for (int i = 0; i < climbers * MOVES; i++) {
        space_draw_near(&s->space, point_of(&s->climbers.rows, i / MOVES), radius, s->point);
        bnnd_set_features(s->surface.encoding, s->point, &s->trials.rows, i);
    }
    TRY(evaluate(s, &s->trials.rows, 0, (int64_t)climbers * MOVES, &s->trials, err));
    score_rows(s, &s->trials);

    for (int i = 0; i < climbers * MOVES; i++) {
        double *key = &s->climbers.ranked[i / MOVES].key;
        if (s->trials.ranked[i].key >= *key)
            continue;
        *key = s->trials.ranked[i].key;
        bnnd_rows_copy_inputs(&s->climbers.rows, i / MOVES, &s->trials.rows, i);
    }
    return BNND_OK;
}

static bnnd_status choose_row(search *s, bnnd_error *err) {
    rank_rows(s, &s->pool);
    const int climbers = s->query->candidates ? 1 : CLIMBERS;
    for (int i = 0; i < climbers; i++) {
        bnnd_rows_copy_inputs(&s->climbers.rows, i, &s->pool.rows, s->pool.ranked[i].index);
        s->climbers.ranked[i] = (bnnd_keyed){s->pool.ranked[i].key, i};
    }
    for (int round = 0; !s->query->candidates && round < ROUNDS; round++)
        TRY(climb(s, climbers,
                  FIRST_RADIUS * pow(LAST_RADIUS / FIRST_RADIUS, round / (ROUNDS - 1.0)), err));

    bnnd_sort_keyed(s->climbers.ranked, s->climbers.ranked + climbers, climbers);
    const bnnd_keyed best = s->climbers.ranked[0];
    if (-best.key == TAKEN)
        return FAIL_FIELD(
            err, "count", "Only %d different rows were found %s, and `count` is %d. Ask for fewer.",
            (int)s->chosen->count,
            s->query->candidates ? "among the candidates" : "within the bounds", s->query->count);

    bnnd_rows_copy_inputs(s->chosen, s->chosen->count++, &s->climbers.rows, best.index);
    TRY(evaluate(s, &s->climbers.rows, best.index, 1, &s->climbers, err));
    acquisition_add(&s->acquisition, s->climbers.evaluated, 0);
    return BNND_OK;
}

/* Thins the draws, if there are so many that the pool's outcomes would take much memory. */
static bnnd_status choose_draws(search *s, bnnd_error *err) {
    const bnnd_predictor *all = s->surface.predictor;
    const int draws = bnnd_predictor_draws(all);
    const int most = MAX(MOST_VALUES_OF_ROW / s->surface.outcome_count, FEWEST_DRAWS);
    const int spacing = CEIL_DIV(draws, most);
    s->acquisition.draws = draws / spacing;
    if (spacing == 1)
        return BNND_OK;
    TRY(predictor_open_subset(all, draws / spacing, &s->surface.predictor, err));
    return predictor_fill_subset(s->surface.predictor, all, 0, spacing, err);
}

static bnnd_status run_search(search *s, bnnd_error *err) {
    TRY(bnnd_rows_for_values(s->surface.encoding, s->query->count, s->chosen, err));
    s->chosen->count = 0;
    s->point = malloc(sizeof *s->point * s->space.features);
    if (!s->point)
        return FAIL_MEMORY(err);

    TRY(choose_draws(s, err));
    if (s->query->goal != BNND_LEARN)
        TRY(interpolation_open(&s->surface, s->query->tried, &s->interpolation, err));
    s->acquisition.is_exact = s->interpolation.rows > 0;
    TRY(row_set_open(s, POOL_ROWS, &s->pool, err));
    TRY(row_set_open(s, TRIAL_ROWS, &s->trials, err));
    TRY(row_set_open(s, CLIMBERS, &s->climbers, err));
    TRY(fill_pool(s, err));
    while (s->chosen->count < s->query->count)
        TRY(choose_row(s, err));
    return BNND_OK;
}

bnnd_status bnnd_suggest(const bnnd_surface *surface, const bnnd_suggest_query *query,
                         bnnd_rows *out, bnnd_error *err) {
    search s = {
        .surface = *surface,
        .query = query,
        .space = {query->domains, surface->encoding->feature_count, bnnd_mix64(query->seed)},
        .acquisition = {.goal = query->goal, .outcome_count = surface->outcome_count},
        .chosen = out};
    const bnnd_status status = run_search(&s, err);

    acquisition_close(&s.acquisition);
    interpolation_close(&s.interpolation);
    row_set_close(&s.pool);
    row_set_close(&s.trials);
    row_set_close(&s.climbers);
    free(s.point);
    if (s.surface.predictor != surface->predictor)
        bnnd_predictor_close(s.surface.predictor);
    return status;
}
