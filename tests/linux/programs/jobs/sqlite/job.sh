#!/bin/sh
set -eu

for journal in delete wal; do
    python3 writers.py $journal
    sqlite3 $journal.db 'pragma integrity_check; select writer, count(*) from log group by 1'
done
