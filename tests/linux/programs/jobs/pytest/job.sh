#!/bin/sh
# Tests a small project, with fixtures, temporary files, captured output and child processes.
set -eu

python3 -m pytest --quiet -rA --tb=short > report || { cat report; exit 1; }
sed 's/ in [0-9.]*s.*$//' report
