#!/bin/sh
set -eu

./static
