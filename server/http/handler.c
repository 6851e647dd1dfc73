/* Runs a request's handler within the memory budget.
 *
 * A handler that is refused memory fails like any whose allocation failed, and leaves nothing
 * behind. The request then waits for room, and the handler runs again. */
#include "server/http/exchange.h"

#include "bnnd/util.h"

static bool is_abandoned(const void *request) {
    return request_abandoned(request);
}

static bnnd_status fail_as_busy(http_request *request, bnnd_error *err) {
    const memory_claim *claim = &request->memory;
    const int64_t room = MAX(memory_room(claim, claim->refused), 0);
    reply_header(request, "Retry-After", "5");
    return FAIL(err, BNND_NO_MEMORY, "memory_busy",
                "This request needs at least %lld bytes of memory, and jobs and other requests "
                "leave %lld, out of a --max-memory of %lld. Try again when some have ended.",
                (long long)claim->refused, (long long)room, (long long)claim->budget->limit);
}

/* Returns whether the handler failed for lack of budget, with nothing changed. */
static bool is_refused(api_server *server, http_request *request, bnnd_error *err) {
    memory_claim *claim = &request->memory;
    added_header *headers = request->reply.headers;
    claim->refused = 0;
    claim->may_overdraw = false;

    err->status = request->route->handle(server, request, err);
    const bool has_committed = claim->may_overdraw;
    claim->may_overdraw = true; /* so that a reply can always be made */
    if (err->status == BNND_OK || claim->refused == 0 || has_committed)
        return false;

    reply_free(&request->reply);
    request->reply = (outgoing_reply){.headers = headers};
    return true;
}

bnnd_status request_handle(api_server *server, http_request *request, bnnd_error *err) {
    memory_claim *claim = &request->memory;
    double seconds_left = MAX_MEMORY_WAIT_SECONDS;
    while (is_refused(server, request, err)) {
        TRY(memory_check(claim->budget, "request", claim->refused, err));

        const double start = bnnd_seconds();
        if (!memory_await(claim, seconds_left, is_abandoned, request))
            return fail_as_busy(request, err);
        seconds_left -= bnnd_seconds() - start;
    }
    return err->status;
}
