#!/bin/sh
# Traces children, threads and a process that is running already.
set -eu

plain() { sed -E 's/^[0-9]+ +//; s/0x[0-9a-f]+/ADDRESS/g; s/si_pid=.*si_status/si_status/; s/, si_.time=[^,}]*//g; s/ +=/ =/'; }

echo '== children'
strace -f -o trace -e trace=execve,write,exit_group,chdir \
    sh -c 'cd /nowhere 2> /dev/null; /bin/echo hello; exit 3' || echo "status $?"
plain < trace | sed 's| /\* .* \*/||'

echo '== every call, however often it is made'
strace -f -c -U calls,name -o trace -e trace=getppid python3 -c '
import os, threading
threads = [threading.Thread(target=lambda: [os.getppid() for _ in range(300)]) for _ in range(3)]
[it.start() for it in threads], [it.join() for it in threads]'
grep getppid trace

echo '== injecting a failure'
strace -o trace -e inject=mkdir:error=ENOSPC mkdir folder 2> /dev/null || ls

echo '== attaching, and job control'
await() { until grep -q "$1" "$2" 2> /dev/null; do sleep 0.05; done; }
rm trace
sleep 60 &
sleeper=$!
await '(sleep) S' /proc/$sleeper/stat
strace -q -o trace -p $sleeper &
await restart_syscall trace
kill -STOP $sleeper
await 'stopped by' trace
kill -CONT $sleeper
until [ "$(grep -c restart_syscall trace)" = 2 ]; do sleep 0.05; done
kill -TERM $sleeper
wait
sed -E 's/ \{.*\}//; s/\(<.*>\)/()/' trace
