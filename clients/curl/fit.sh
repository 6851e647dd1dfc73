#!/bin/sh
# Stores a table, fits one of its columns, and prints the job once it has ended.
# shellcheck source=clients/curl/common.sh
. "$(dirname "$0")/common.sh"
[ $# -eq 3 ] || [ $# -eq 4 ] || usage "TABLE TARGET NAME ['\"method\": \"svi\", …']"

dataset=$(call "/v1/datasets?name=$(escaped "$3")" --data-binary "@$1") || {
    printf '%s\n' "$dataset"
    exit 1
}
name=$(quoted "$3")
call '/v1/jobs?wait=true' \
    --data "{\"dataset\": $name, \"target\": $(quoted "$2"), \"name\": $name${4:+, $4}}"
