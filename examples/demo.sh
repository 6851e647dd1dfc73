#!/bin/sh
# Starts a daemon on a free port and a scratch folder, fits a made-up table, predicts, and stops.
set -eu

bnnd=${1:-build/bnnd}
examples=$(dirname "$0")
scratch=$(mktemp -d)

"$bnnd" serve --port 0 --data-dir "$scratch/data" >"$scratch/ready" 2>"$scratch/log" &
daemon=$!
trap 'kill $daemon 2>/dev/null && wait $daemon; rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM

until url=$(grep -so 'http://.*' "$scratch/ready"); do
    kill -0 $daemon 2>/dev/null || { cat "$scratch/log" >&2 && exit 1; }
    sleep 0.1
done

# Shows a curl command, runs it, and leaves the reply in $scratch/reply.
call() {
    printf '\n$ curl'
    for word in "$@"; do
        case $word in
        -* | @*) printf ' %s' "$word" ;;
        *) printf " '%s'" "$word" ;;
        esac
    done
    echo
    (cd "$scratch" && curl -sS --noproxy '*' --fail-with-body -o reply "$@") ||
        { cat "$scratch/reply" >&2 && exit 1; }
}

# Prints the first string of each of these names in the reply.
show() {
    for name in "$@"; do
        grep -o "\"$name\": *\"[^\"]*\"" "$scratch/reply" | head -n 1
    done
}

"$examples/make-table.sh" >"$scratch/plots.csv"
cp "$examples/new-plots.csv" "$scratch"
echo "bnnd is listening on $url. plots.csv has 400 rows like these:"
head -n 4 "$scratch/plots.csv"

call --data-binary @plots.csv "$url/v1/datasets?name=plots"
show id
call -d '{"dataset":"plots","target":"yield","name":"harvest"}' "$url/v1/jobs?wait=true"
show state
call "$url/v1/fits/harvest"
show verdict
call -H 'Accept: text/csv' --data-binary @new-plots.csv "$url/v1/fits/harvest/predict"

echo
echo "Each new plot, with its predicted yield and 90% interval. The last is unlike any in the table."
tr -d '\r' <"$scratch/reply" | paste -d, "$scratch/new-plots.csv" - | LC_ALL=C awk -F, '
    NR == 1 {
        for (i = 1; i <= NF; i++) at[$i] = i
        print "sown        soil  rain_mm    mean   lower   upper  out_of_range"
        next
    }
    {
        printf "%-11s %-5s %7s %7.2f %7.2f %7.2f  %s\n", $1, $2, $3, $at["yield_mean"],
            $at["yield_lower"], $at["yield_upper"], $at["out_of_range"]
    }'
