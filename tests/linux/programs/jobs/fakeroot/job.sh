#!/bin/sh
set -eu

# Root would need no pretence.
if [ "$(id -u)" = 0 ]; then
    exec setpriv --reuid=65534 --regid=65534 --clear-groups sh "$0"
fi
cd /tmp
touch file
fakeroot-sysv sh -c 'chown 12:34 file; mknod disk b 8 1; tar --numeric-owner -cf all.tar file disk'
tar -tvf all.tar | awk '{ print substr($1, 1, 1), $2, $3, $NF }'
stat -c '%u %F' file disk
