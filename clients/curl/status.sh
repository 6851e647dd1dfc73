#!/bin/sh
# Shows the daemon's devices and its latest jobs.
# shellcheck source=clients/curl/common.sh
. "$(dirname "$0")/common.sh"

call /
