/* The list of every file's routes. */
#include "server/api/routes.h"

/* In the order of the OpenAPI document. */
const route_table *const api_routes[] = {
    &front_page_routes,   &status_routes,    &metrics_routes,    &dataset_routes,
    &model_routes,        &log_prob_routes,  &job_routes,        &fit_routes,
    &predict_routes,      &decide_routes,    &fit_report_routes, &fit_draws_routes,
    &fit_timeline_routes, &inference_routes, &dashboard_routes,  NULL,
};
