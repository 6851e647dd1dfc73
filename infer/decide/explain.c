/* Interventional Shapley values (Lundberg and Lee 2017) under each posterior draw.
 *
 * A coalition of players takes its values from the explained row, and the others take theirs from a
 * background row. Where that is affordable, every coalition meets every background row.
 *
 * Otherwise each background row of a sample gets one random order of the players, who join in that
 * order and then in its reverse (Mitchell and others 2022). Each small group of draws takes other
 * rows and orders, so the mean over all draws sees far more of them than one draw can afford. The
 * gains along an order add up to the whole difference, so the contributions always add up. */
#include "infer/decide/background.h"

#include "bnnd/util.h"
#include "infer/predict/predictor.h"
#include "infer/statistics/vectors.h"

#include <stdlib.h>
#include <string.h>

/* For one explained row, in multiply-adds. One core does about 4e10 in a second. */
static const double EXACT_BUDGET = 4e9, SAMPLED_BUDGET = 5e8;

enum { MOST_EXACT_PLAYERS = 16, LEAST_GROUP_DRAWS = 8, MOST_GROUP_ROWS = 256 };
enum { BLOCK_SUMS = 1 << 20 };
/* Sampled rows are dealt into two halves. Their errors are independent, so the covariance of the
 * halves over the draws is the posterior variance without the Monte Carlo error. */
enum { HALVES = 2 };

/* The inputs that a player sets. */
typedef struct {
    const bnnd_feature *feature; /* NULL for the offset */
    int category;                /* its column in `unseen`, or -1 */
    bool moves_offset;
} player;

typedef struct {
    bnnd_surface surface; /* its predictor holds the current group of draws */
    player *players;
    int player_count;
    bool enumerates;
    int groups, draws;    /* `draws` in each group */
    int group_rows;       /* of the background; row i of group g is number g + i groups */
    int coalitions;       /* for one background row */
    bnnd_rows background; /* its weights add up to 1 */
    int *orders;          /* [group's row][place]: the player that joins there */
    double *shares;       /* [size]: the Shapley weight of joining a coalition of that size */

    bnnd_rows batch;
    double *outcomes; /* [batch row][outcome][draw] */
    double *sums;     /* [block's row][half][player][outcome][draw] */
    size_t width;     /* outcomes times draws */
} explainer;

int bnnd_player_count(const bnnd_encoding *encoding) {
    return encoding->feature_count +
           (encoding->offset && bnnd_feature_index(encoding, encoding->offset) < 0);
}

/* ---- Coalitions ---- */

/* One evaluation of the network. */
typedef struct {
    int64_t row;      /* among those explained */
    int group_row;    /* among the group's background rows */
    int64_t other;    /* that row's index in the background */
    int members;      /* a bit for each player, or how many have joined along an order */
    bool is_reversed; /* the order is followed from its end */
} coalition;

static coalition coalition_at(const explainer *e, int group, int64_t index) {
    const int64_t pairing = index / e->coalitions;
    coalition c = {.row = pairing / e->group_rows,
                   .group_row = (int)(pairing % e->group_rows),
                   .members = (int)(index % e->coalitions)};
    c.other = group + (int64_t)c.group_row * e->groups;
    if (!e->enumerates) {
        c.is_reversed = c.members > e->player_count;
        c.members %= e->player_count + 1;
    }
    return c;
}

static int player_at(const explainer *e, coalition c, int place) {
    const int *order = e->orders + (size_t)c.group_row * e->player_count;
    return e->enumerates ? place : order[c.is_reversed ? e->player_count - 1 - place : place];
}

static bool has_joined(const explainer *e, coalition c, int place) {
    return e->enumerates ? c.members >> place & 1 : place < c.members;
}

/* A Fisher-Yates shuffle for each of the group's background rows. */
static void shuffle_orders(const explainer *e, int group) {
    for (int i = 0; !e->enumerates && i < e->group_rows; i++) {
        int *order = e->orders + (size_t)i * e->player_count;
        const uint64_t key = bnnd_mix64((uint64_t)i * e->groups + group + 1);
        for (int place = 0; place < e->player_count; place++) {
            const int other = (int)(bnnd_mix64(key + place) % (place + 1));
            order[place] = order[other];
            order[other] = place;
        }
    }
}

/* Gives row `at` of the batch a player's part of another row. */
static void take_player(const explainer *e, int p, const bnnd_rows *from, int64_t row, int64_t at) {
    const player *own = &e->players[p];
    const bnnd_rows *to = &e->batch;
    if (own->moves_offset)
        memcpy(to->offset + at * to->targets, from->offset + row * to->targets,
               sizeof(float) * to->targets);
    if (!own->feature)
        return;

    const int first = own->feature->first_input;
    memcpy(to->x + at * to->inputs + first, from->x + row * to->inputs + first,
           sizeof(float) * own->feature->input_count);
    if (own->category >= 0)
        to->unseen[at * to->categories + own->category] =
            from->unseen ? from->unseen[row * to->categories + own->category] : 0;
    if (from->extrapolation_sd && from->extrapolation_sd[row] > 0) {
        const double sd = bnnd_extrapolation_sd(own->feature, from->values[row * to->features + p]);
        to->extrapolation_sd[at] = fmaxf(to->extrapolation_sd[at], (float)sd);
    }
}

static void build_row(const explainer *e, const bnnd_rows *rows, coalition c, int64_t at) {
    e->batch.extrapolation_sd[at] = 0;
    for (int place = 0; place < e->player_count; place++) {
        const bool joined = has_joined(e, c, place);
        take_player(e, player_at(e, c, place), joined ? rows : &e->background,
                    joined ? c.row : c.other, at);
    }
}

/* ---- Sums ---- */

static double *sums_of(const explainer *e, int64_t row, int half, int p) {
    return e->sums + ((row * HALVES + half) * e->player_count + p) * e->width;
}

/* A coalition's outcome counts for the players whose joining made it, and against those whose
 * joining comes next. */
static void credit_players(const explainer *e, coalition c, const double *outcomes) {
    if (e->enumerates) {
        const double weight = e->background.weight[c.other];
        const int size = __builtin_popcount(c.members);
        for (int p = 0; p < e->player_count; p++)
            add_scaled(sums_of(e, c.row, 0, p),
                       weight * (has_joined(e, c, p) ? e->shares[size - 1] : -e->shares[size]),
                       outcomes, e->width);
        return;
    }

    const int half = c.group_row % HALVES;
    const double weight = 1.0 / e->group_rows;
    if (c.members > 0)
        add_scaled(sums_of(e, c.row, half, player_at(e, c, c.members - 1)), weight, outcomes,
                   e->width);
    if (c.members < e->player_count)
        add_scaled(sums_of(e, c.row, half, player_at(e, c, c.members)), -weight, outcomes,
                   e->width);
}

/* Adds the group's share of each mean to `means`, and of each variance to `variances`. */
static void add_group(const explainer *e, int64_t rows, double *means, double *variances) {
    const double degrees = (double)e->groups * MAX(e->draws - 1, 1);
    for (int64_t row = 0; row < rows; row++)
        for (int p = 0; p < e->player_count; p++)
            for (size_t at = 0; at < e->width; at += e->draws, means++, variances++) {
                const double *a = sums_of(e, row, 0, p) + at;
                const double *b = sums_of(e, row, !e->enumerates, p) + at;
                const double mean_a = mean_of(a, e->draws), mean_b = mean_of(b, e->draws);
                *means += (mean_a + mean_b) / 2 / e->groups;
                for (int d = 0; d < e->draws; d++)
                    *variances += (a[d] - mean_a) * (b[d] - mean_b) / degrees;
            }
}

static bnnd_status explain_under_group(const explainer *e, int group, const bnnd_rows *rows,
                                       bnnd_error *err) {
    memset(e->sums, 0, sizeof *e->sums * rows->count * HALVES * e->player_count * e->width);
    const int64_t all = rows->count * e->group_rows * e->coalitions;
    for (int64_t first = 0; first < all; first += e->batch.count) {
        const bnnd_rows some = bnnd_rows_view(&e->batch, 0, MIN(e->batch.count, all - first));
        for (int64_t i = 0; i < some.count; i++)
            build_row(e, rows, coalition_at(e, group, first + i), i);
        TRY(bnnd_predict_outcomes(&e->surface, &some, e->outcomes, NULL, err));
        for (int64_t i = 0; i < some.count; i++)
            credit_players(e, coalition_at(e, group, first + i), e->outcomes + i * e->width);
    }
    return BNND_OK;
}

static bnnd_status add_to_baseline(explainer *e, int group, double *baseline, bnnd_error *err) {
    const int outcomes = e->surface.outcome_count;
    for (int64_t first = 0; first < e->group_rows; first += e->batch.count) {
        const bnnd_rows some =
            bnnd_rows_view(&e->batch, 0, MIN(e->batch.count, e->group_rows - first));
        for (int64_t i = 0; i < some.count; i++)
            bnnd_rows_copy_inputs(&e->batch, i, &e->background, group + (first + i) * e->groups);
        TRY(bnnd_predict_outcomes(&e->surface, &some, e->outcomes, NULL, err));

        for (int64_t i = 0; i < some.count * outcomes; i++) {
            const double weight = e->enumerates ? e->background.weight[first + i / outcomes]
                                                : 1.0 / (double)e->background.count;
            baseline[i % outcomes] += weight * mean_of(e->outcomes + i * e->draws, e->draws);
        }
    }
    return BNND_OK;
}

/* ---- The whole ---- */

static int64_t block_rows(const explainer *e) {
    return MAX(BLOCK_SUMS / (HALVES * e->player_count * e->width), 1);
}

static bnnd_status explain_rows(explainer *e, const bnnd_predictor *all_draws,
                                const bnnd_rows *rows, bnnd_explanation *out, bnnd_error *err) {
    const size_t per_row = (size_t)e->player_count * e->surface.outcome_count;
    memset(out->baseline, 0, sizeof(double) * e->surface.outcome_count);
    memset(out->contributions, 0, sizeof(double) * per_row * rows->count);
    memset(out->contributions_sd, 0, sizeof(double) * per_row * rows->count);

    for (int group = 0; group < e->groups; group++) {
        if (e->groups > 1)
            TRY(predictor_fill_subset(e->surface.predictor, all_draws, group, e->groups, err));
        shuffle_orders(e, group);
        TRY(add_to_baseline(e, group, out->baseline, err));

        for (int64_t first = 0; first < rows->count; first += block_rows(e)) {
            const bnnd_rows block =
                bnnd_rows_view(rows, first, MIN(block_rows(e), rows->count - first));
            TRY(explain_under_group(e, group, &block, err));
            add_group(e, block.count, out->contributions + first * per_row,
                      out->contributions_sd + first * per_row);
        }
    }

    for (size_t i = 0; i < per_row * rows->count; i++)
        out->contributions_sd[i] =
            out->contributions_sd[i] < 0 ? 0 : sqrt(out->contributions_sd[i]);
    return BNND_OK;
}

/* Chooses between enumerating and sampling, and how the draws and the background are divided. */
static bnnd_status plan(explainer *e, const bnnd_rows *background, bnnd_error *err) {
    const int players = e->player_count, draws = bnnd_predictor_draws(e->surface.predictor);
    const bool additive = is_additive(&e->surface);
    const double cost = row_cost(&e->surface);
    e->enumerates = !additive && players <= MOST_EXACT_PLAYERS &&
                    ldexp(cost * (double)background->count, players) <= EXACT_BUDGET;
    e->coalitions = e->enumerates ? 1 << players : 2 * (players + 1);

    e->draws = e->enumerates || additive ? draws : MIN(LEAST_GROUP_DRAWS, draws);
    while (draws % e->draws != 0)
        e->draws++;
    e->groups = draws / e->draws;
    e->width = (size_t)e->surface.outcome_count * e->draws;
    if (e->enumerates) {
        e->group_rows = (int)background->count;
        return background_whole(&e->surface, background, &e->background, err);
    }

    const double affordable = additive ? 0 : SAMPLED_BUDGET / cost / e->coalitions;
    e->group_rows = HALVES * (int)CLAMP(round(affordable / HALVES), 1, MOST_GROUP_ROWS / 2.0);
    bnnd_rows whole = {0};
    bnnd_status status =
        additive ? background_whole(&e->surface, background, &whole, err) : BNND_OK;
    if (status == BNND_OK)
        status = background_sample(additive ? &whole : background, e->groups * e->group_rows,
                                   &e->background, err);
    bnnd_rows_free(&whole);
    return status;
}

static void describe_players(const explainer *e) {
    const bnnd_encoding *encoding = e->surface.encoding;
    const int offset = bnnd_feature_index(encoding, encoding->offset);
    for (int p = 0, category = 0; p < e->player_count; p++) {
        const bnnd_feature *feature = p < encoding->feature_count ? &encoding->features[p] : NULL;
        e->players[p] = (player){feature, feature && bnnd_spreads_unseen(feature) ? category++ : -1,
                                 .moves_offset = !feature || p == offset};

        /* size! (players - size - 1)! / players! */
        e->shares[p] = p ? e->shares[p - 1] * p / (e->player_count - p) : 1.0 / e->player_count;
    }
}

static bnnd_status prepare(explainer *e, const bnnd_rows *background, int64_t rows,
                           bnnd_error *err) {
    TRY(plan(e, background, err));
    if (e->groups > 1)
        TRY(predictor_open_subset(e->surface.predictor, e->draws, &e->surface.predictor, err));
    TRY(bnnd_rows_for_values(e->surface.encoding, batch_rows(&e->surface), &e->batch, err));

    const size_t players = e->player_count, block = CLAMP(rows, 1, block_rows(e));
    e->players = calloc(players, sizeof *e->players);
    e->shares = calloc(players, sizeof *e->shares);
    e->orders = calloc(players * e->group_rows, sizeof *e->orders);
    e->outcomes = malloc(sizeof *e->outcomes * e->batch.count * e->width);
    e->sums = malloc(sizeof *e->sums * block * HALVES * players * e->width);
    if (!e->players || !e->shares || !e->orders || !e->outcomes || !e->sums)
        return FAIL_MEMORY(err);
    describe_players(e);
    return BNND_OK;
}

bnnd_status bnnd_explain(const bnnd_surface *surface, const bnnd_rows *background,
                         const bnnd_rows *rows, bnnd_explanation *out, bnnd_error *err) {
    explainer e = {.surface = *surface, .player_count = bnnd_player_count(surface->encoding)};
    bnnd_status status = prepare(&e, background, rows->count, err);
    if (status == BNND_OK)
        status = explain_rows(&e, surface->predictor, rows, out, err);
    out->is_exact = e.enumerates || is_additive(surface);

    if (e.surface.predictor != surface->predictor)
        bnnd_predictor_close(e.surface.predictor);
    bnnd_rows_free(&e.background);
    bnnd_rows_free(&e.batch);
    free(e.players);
    free(e.shares);
    free(e.orders);
    free(e.outcomes);
    free(e.sums);
    return status;
}
