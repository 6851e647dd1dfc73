#!/bin/sh
# Prints a made-up table of crop yields as CSV: a number, a category and a date that matter, an
# identifier that does not, a few gaps, and noise that grows with the rain.
set -eu

LC_ALL=C awk -v rows="${1:-400}" '
function normal() { return sqrt(-2 * log(1 - rand())) * cos(6.2831853 * rand()) }
BEGIN {
    srand(1)
    split("clay loam sand", soils)
    split("0.5 1.5 -1", gains)
    print "plot_id,sown,soil,rain_mm,yield"
    for (row = 1; row <= rows; row++) {
        soil = 1 + int(3 * rand())
        month = 3 + int(3 * rand())
        rain = 200 + 600 * rand()
        crop = 8 - ((rain - 550) / 170) ^ 2 + gains[soil] - 0.4 * (month - 3) + rain / 1500 * normal()
        printf "%d,2024-%02d-%02d,%s,%s,%.2f\n", row, month, 1 + int(28 * rand()), soils[soil],
            (rand() < 0.02 ? "NA" : sprintf("%.0f", rain)), crop
    }
}'
