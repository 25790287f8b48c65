#!/bin/sh
# Builds a C program with make, runs it, and builds it again after one file has changed.
set -eu

make --jobs 2 --silent
seq 20000 | tr 0-9 'a-e \n.,f' | ./words 5
touch --date '1 hour ago' ./*
touch table.c
make
make --question
sha256sum words
