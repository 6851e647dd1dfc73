/* The list of every file's routes. */
#include "server/api/routes.h"

/* In the order that `GET /` shows them. */
const route_table *const api_routes[] = {
    &status_routes, &dataset_routes, &model_routes,      &log_prob_routes,  &job_routes,
    &fit_routes,    &predict_routes, &fit_report_routes, &fit_draws_routes, NULL,
};
