#!/bin/sh
# Makes a repository of 200 files, changes and merges it, and reads its history. With the dates
# fixed, every hash is the same on every machine.
set -eu

export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export GIT_AUTHOR_NAME=job GIT_AUTHOR_EMAIL=job@example.com GIT_AUTHOR_DATE='1700000000 +0000'
export GIT_COMMITTER_NAME=job GIT_COMMITTER_EMAIL=job@example.com GIT_COMMITTER_DATE="$GIT_AUTHOR_DATE"

git init --quiet --initial-branch main project
cd project
for folder in 0 1 2 3 4 5 6 7 8 9; do
    mkdir "part$folder"
    seq "${folder}0001" "${folder}2000" | split --lines 100 --numeric-suffixes - "part$folder/file"
done
git add .
git commit --quiet --message 'Start'

for step in 1 2 3 4 5; do
    sed -i "s/${step}7\$/changed in step $step/" "part$step"/file0*
    git diff --shortstat
    git commit --quiet --all --message "Change part $step"
done

git switch --quiet --create side main~3
git mv part9 moved
chmod +x part0/file00
ln -s part0/file00 link
git add .
git commit --quiet --message 'Move, link and change a mode'
git switch --quiet main
git merge --quiet --no-edit side

echo more >> part0/file01
git status --short
git diff
git log --graph --shortstat --format='%H %s'
git gc --quiet
git clone --quiet --no-local . ../copy
git -C ../copy fsck --no-progress
git -C ../copy rev-parse 'HEAD^{tree}'
