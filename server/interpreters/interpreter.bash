# shellcheck shell=bash disable=SC2043,SC2154
# Takes orders from standard input, and runs each one's cell in this shell.
#
# An order is three fields, each ended by a NUL byte: its id, its variables as assignments, and its
# code. What a cell prints goes to the host as it is, so the end is marked on both streams. The other
# side is server/src/guest/relay.rs. The argument is the user who shares what cells make.

if ((EUID == 0 && $1 != 0)); then
    # Git then trusts that user's repositories.
    export SUDO_UID=${SUDO_UID-$1}
    # A stored sandbox keeps the kernel that it had.
    { printf %s "$1" >/proc/thawbox/co_owner; } 2>/dev/null
fi
set --
shopt -s expand_aliases
exec {__orders}<&0 {__stdout}>&1 {__stderr}>&2 </dev/null

# Ends the cell with a status, but not the shell. Under `extdebug`, a DEBUG trap that gives 2 returns
# from the function or the sourced file that is running, so this returns from one after the other.
__abandon() {
    __abandoned=$1
    set +e
    shopt -s extdebug
    trap '{ __leave; } 2>/dev/null' DEBUG
}

__leave() { return $((${#BASH_SOURCE[@]} > 1 ? 2 : 0)); }

__begin() {
    __abandoned='' __count=$((${__count-0} + 1))
    builtin printf '%s begin\n%s {"type": "number_of_executions", "execution_count": %d}\n' \
        "$__id" "$__id" "$__count" >&"$__stdout"
    trap '{ __abandon 130; } 2>/dev/null' INT
    trap '{ __status=$?; [[ $- != *e* || $BASH_SUBSHELL != 0 ]] || __abandon $__status; } 2>/dev/null' ERR
    set -E
}

__end() {
    if (($1 != 0)); then
        builtin printf '%s {"type": "error", "name": "ExitStatus", "value": "%d", "traceback": ""}\n' \
            "$__id" "$1" >&"$__stdout"
    fi
    builtin printf '%s end\n' "$__id" >&"$__stderr"
    builtin printf '%s end\n' "$__id" >&"$__stdout"
}

__read() { IFS='' builtin read -r -d '' -u "$__orders" "$1"; }

while __read __id && __read __variables && __read __code; do
    __begin
    # A stray `break` ends only this loop, and the redirections undo those of an `exec` in the cell.
    for _ in once; do
        eval "$__variables source /dev/fd/63" 63<<<"$__code" {__orders}<&- \
            </dev/null 1>&"$__stdout" 2>&"$__stderr"
    done
    {
        __status=$?
        # These three would end this shell, or trace its own commands.
        set +eux
        trap - DEBUG
        trap : INT
        shopt -u extdebug
    } 2>/dev/null
    __end "${__abandoned:-$__status}"
done
