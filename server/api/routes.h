/* Every route of the daemon. Each file here declares its own, beside their handlers. */
#ifndef BNND_SERVER_API_ROUTES_H
#define BNND_SERVER_API_ROUTES_H

#include "server/http/http.h"

extern const route_table front_page_routes;
extern const route_table dashboard_routes;
extern const route_table status_routes;
extern const route_table metrics_routes;
extern const route_table dataset_routes;
extern const route_table model_routes;
extern const route_table log_prob_routes;
extern const route_table job_routes;
extern const route_table fit_routes;
extern const route_table predict_routes, decide_routes;
extern const route_table fit_report_routes;
extern const route_table fit_draws_routes;
extern const route_table fit_timeline_routes;
extern const route_table inference_routes;

/* All of the above, and then NULL. */
extern const route_table *const api_routes[];

/* What a browser gets for `GET /`. */
extern const http_route dashboard_page;

#endif
