#!/bin/sh
set -eu

node main.js
