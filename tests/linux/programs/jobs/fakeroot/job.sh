#!/bin/sh
set -eu

touch file
fakeroot-sysv sh -c 'chown 12:34 file; mknod disk b 8 1; tar --numeric-owner -cf all.tar file disk'
tar -tvf all.tar | awk '{ print substr($1, 1, 1), $2, $3, $NF }'
stat -c '%u %F' file disk
