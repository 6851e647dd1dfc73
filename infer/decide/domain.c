#include "infer/decide/domain.h"

#include "bnnd/util.h"

/* A move along every one of many features almost never improves a point. */
enum { MOVED_FEATURES = 5 };

/* SplitMix64, in (0, 1). */
static double uniform(search_space *space) {
    space->random += 0x9e3779b97f4a7c15u;
    return ((double)(bnnd_mix64(space->random) >> 12) + 0.5) * 0x1p-52;
}

static double normal(search_space *space) {
    const double radius = sqrt(-2 * log(uniform(space)));
    return radius * cos(2 * M_PI * uniform(space));
}

static bool domain_contains(const bnnd_domain *domain, double value) {
    if (!domain->choices)
        return value >= domain->low && value <= domain->high;
    for (int i = 0; i < domain->choice_count; i++)
        if (domain->choices[i] == value)
            return true;
    return false;
}

static double nearest_allowed(const bnnd_domain *domain, double value) {
    if (domain->step == 0)
        return CLAMP(value, domain->low, domain->high);
    const double steps = round((value - domain->low) / domain->step);
    const double most = floor((domain->high - domain->low) / domain->step + 1e-9);
    return fmin(domain->low + domain->step * CLAMP(steps, 0, most), domain->high);
}

static double draw_value(search_space *space, const bnnd_domain *domain) {
    const double u = uniform(space);
    if (domain->choices)
        return domain->choices[(int)(u * domain->choice_count)];
    return nearest_allowed(domain,
                           domain->low * (1 - u) + domain->high * u + (u - 0.5) * domain->step);
}

bool space_contains(const search_space *space, const double *point) {
    for (int f = 0; space->domains && f < space->features; f++)
        if (!domain_contains(&space->domains[f], point[f]))
            return false;
    return true;
}

bool space_is_same(const search_space *space, const double *a, const double *b, double resolution) {
    for (int f = 0; f < space->features; f++) {
        const bnnd_domain *domain = space->domains ? &space->domains[f] : NULL;
        const bool is_continuous = domain && !domain->choices && domain->step == 0;
        const double slack = is_continuous ? resolution * (domain->high - domain->low) : 0;
        if (!(fabs(a[f] - b[f]) <= slack) && !(isnan(a[f]) && isnan(b[f])))
            return false;
    }
    return true;
}

void space_draw_anywhere(search_space *space, double *out) {
    for (int f = 0; f < space->features; f++)
        out[f] = draw_value(space, &space->domains[f]);
}

void space_draw_near(search_space *space, const double *point, double radius, double *out) {
    for (int f = 0; f < space->features; f++) {
        const bnnd_domain *domain = &space->domains[f];
        const bool moves = uniform(space) * space->features < MOVED_FEATURES;
        if (domain->choices || isnan(point[f])) {
            const bool jumps = moves && uniform(space) < 2 * radius;
            out[f] =
                jumps || !domain_contains(domain, point[f]) ? draw_value(space, domain) : point[f];
        } else {
            const double sd = fmax(radius * (domain->high - domain->low), domain->step / 2);
            out[f] = nearest_allowed(domain, point[f] + (moves ? sd * normal(space) : 0));
        }
    }
}
