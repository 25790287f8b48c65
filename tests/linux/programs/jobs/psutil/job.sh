#!/bin/sh
# Reads /proc and /sys through psutil, and then through the usual tools.
set -eu

python3 -W ignore::DeprecationWarning everything.py

echo '== the tools of procps, and lsof'
exec 7> held
top -b -n 1 -p $$ | awk 'END { print "top:", $8, $12 }'
vmstat 1 1 | awk 'END { print "vmstat:", NF, ($4 > 0) }'
pmap -X $$ | awk '/\[stack\]/ { print "pmap:", $2, ($7 > 0) }'
lsof -w -a -p $$ -d 7 -F tn | grep -v '^p'
