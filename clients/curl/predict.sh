#!/bin/sh
# Prints a fit's predictions for a table, as CSV.
# shellcheck source=clients/curl/common.sh
. "$(dirname "$0")/common.sh"
[ $# -eq 2 ] || [ $# -eq 3 ] || usage "FIT TABLE ['level=0.8&…']"

call "/v1/fits/$(escaped "$1")/predict?${3:-}" --header 'Accept: text/csv' --data-binary "@$2"
