#!/bin/sh
set -eu

# The server refuses to run as root.
if [ "$(id -u)" = 0 ]; then
    exec setpriv --reuid=65534 --regid=65534 --clear-groups sh "$0"
fi
PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -n 1):$PATH
export PGDATA=/tmp/data PGHOST=127.0.0.1 PGUSER=owner PGDATABASE=postgres
start() { pg_ctl start --wait --silent --log=/tmp/log --options='-k /tmp' || { cat /tmp/log; exit 1; }; }
is_balanced() {
    psql -Atc 'select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts) from pgbench_history'
}

initdb --username=owner --auth=trust >/dev/null
start
pgbench --initialize --quiet 2>/dev/null
pgbench --client=4 --jobs=2 --transactions=100 2>&1 | grep 'actually processed'
is_balanced
echo "segments: $(ipcs -m | grep -c ^0x)"

# A new server may start only once nobody is attached to the old one's segment.
pkill -KILL -x postgres
while pgrep -x postgres >/dev/null; do sleep 0.05; done
start
grep -o 'automatic recovery in progress' /tmp/log
is_balanced
pg_ctl stop --silent
echo "segments: $(ipcs -m | grep -c ^0x)"
