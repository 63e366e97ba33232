#!/usr/bin/env bash
# The start of every script here. The harness runs `SCRIPT FUNCTION [ARGUMENT]` in a bare environment with:
#   BUILT, INSTALLED   the build directory, and where tests/setup installs
#   MPI, LAUNCH, RING  for cases with an MPI: its name, the words that start two ranks, a device program
set -Eeuo pipefail
trap 'echo "failed at ${BASH_SOURCE[0]}:$LINENO, called from line ${BASH_LINENO[0]}" >&2' ERR

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
LIBRARY=$BUILT/libmpistage.so
export CHECKOUT LIBRARY HOME=$TEST_JOB/home TMPDIR=$TEST_JOB PATH=$BUILT:$PATH
# shellcheck disable=SC2034 # The other scripts use it.
read -ra launch <<<"${LAUNCH-}"
mkdir "$HOME"
cd "$HOME"

same() {
    [[ $1 == "$2" ]] || { printf 'got:      %s\nexpected: %s\n' "$1" "$2" >&2 && return 1; }
}

has() {
    [[ $1 == *"$2"* ]] || { printf 'no "%s" in: %s\n' "$2" "$1" >&2 && return 1; }
}

# refused STATUS TEXT COMMAND...: it ends with that status, after one line that has the text.
refused() {
    local status=0 said
    said=$("${@:3}" 2>&1 >/dev/null) || status=$?
    has "$said" "$2"
    same "$(wc -l <<<"$said") line, status $status" "1 line, status $1"
}

# passes COMMAND...: both ranks of a test program pass, and nothing else is printed.
passes() {
    local said
    said=$("$@" 2>&1) || said+=" (status $?)"
    same "$(sort <<<"$said" | paste -sd,)" "PASS rank 0,PASS rank 1"
}

# The path of the library in a process that COMMAND starts.
loaded_by() {
    "$@" grep -m1 -o '/.*libmpistage.so$' /proc/self/maps
}

install_to() {
    make -sC "$CHECKOUT" install INSTALL_FROM="$BUILT" "$@"
}
