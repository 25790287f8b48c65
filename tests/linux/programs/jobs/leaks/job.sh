#!/bin/sh
# The program was built with AddressSanitizer, whose check at the end traces all its threads.
set -eu

./program && echo 'no leak'
./program leak 2> report || echo "status $?"
grep -E '^Direct|^SUMMARY' report
