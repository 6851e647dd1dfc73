#!/bin/sh
# Prints a job as it changes, until it ends.
# shellcheck source=clients/curl/common.sh
. "$(dirname "$0")/common.sh"
[ $# -eq 1 ] || usage JOB

call "/v1/jobs/$(escaped "$1")/events" --no-buffer
