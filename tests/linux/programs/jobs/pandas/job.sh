#!/bin/sh
set -eu

awk 'BEGIN {
    print "day,region,sales"
    split("east north west", regions)
    for (row = 0; row < 3000; row++)
        printf "2024-%02d-%02d,%s,%d\n", row % 12 + 1, row % 28 + 1, regions[row % 7 % 3 + 1], row * 7919 % 1000
}' > sales.csv
python3 chart.py
