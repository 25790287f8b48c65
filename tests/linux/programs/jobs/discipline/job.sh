#!/bin/sh
set -eu

python3 keys.py 1500
