#!/bin/sh
set -eu

python3 calls.py 3000
