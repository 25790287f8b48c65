#!/bin/sh
# Debugs a program with threads: from its start, while it sleeps, and from its core.
set -eu

debug() {
    # Addresses, ids and the C library's symbols differ from place to place.
    HOME=/tmp gdb -q -nx -iex 'set debug-file-directory /nowhere' -batch -ex 'set print frame-arguments none' -ex 'set print address off' \
        -ex 'set print thread-events off' "$@" 2>&1 |
        sed -E '/^$|libthread_db|Thread debugging|Switching to|New LWP|Current thread|^warning/d
            s/0x[0-9a-f]+/ADDRESS/g; s/(LWP|process) [0-9]+/\1/'
}

echo '== breakpoints, steps, watchpoints and calls'
debug -ex 'break factorial if n == 1' -ex run -ex backtrace -ex delete -ex finish -ex step -ex step \
    -ex 'print half(7)' -ex 'print $_inferior_thread_count' -ex 'thread find second' \
    -ex 'watch total' -ex continue -ex 'set var total = 40' -ex delete \
    -ex 'break getppid' -ex continue -ex 'x/2i $pc' -ex 'stepi 2' -ex 'print $rax > 0' -ex delete \
    -ex 'rwatch total' -ex continue -ex delete -ex 'hbreak 56' -ex continue -ex continue \
    --args ./program return

echo '== attaching'
./program sleep > slept &
until [ -e asleep ]; do sleep 0.05; done
debug -p $! -ex 'frame function sleep_for_two_seconds' -ex 'print half(total)' -ex 'set var total = 7' |
    grep -E '^\$|sleep_for'
wait $! || cat slept

echo '== a core'
sh -c 'ulimit -c unlimited; ./program crash' 2> /dev/null || echo "status $?"
debug ./program core* -ex backtrace -ex 'print note' -ex 'print total' -ex 'print $_inferior_thread_count'
