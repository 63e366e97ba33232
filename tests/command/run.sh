#!/usr/bin/env bash
# `mpistage run` without a launcher.
# shellcheck source=tests/command/common.sh
source "$(dirname "$0")/common.sh"

exit_codes() {
    refused 127 'cannot run "absent": it is not on PATH' mpistage run absent
    refused 127 'cannot run "./absent": no such file' mpistage run ./absent
    printf '#!/bin/sh\r\ntrue\r\n' >my-job
    refused 126 'Permission denied' mpistage run ./my-job
    chmod +x my-job
    refused 127 'did you mean ./my-job?' mpistage run my-job
    refused 127 'line endings' mpistage run ./my-job
    refused 7 'mine' mpistage run sh -c 'echo mine >&2; exit 7'
    refused 0 'runs without mpistage: it is statically linked' mpistage run /sbin/ldconfig --version
    same "$(mpistage run 2>/dev/null || echo $?)" 2
    has "$(mpistage rum 2>&1 || true)" "similar subcommand exists: 'run'"
    MPISTAGE_LOG=loud mpistage run true
}

arguments_and_preloads() {
    local words=(--help -V '' 'a b' "it's \"\$x\"" -- : -x mpirun $'\xff')
    same "$(mpistage run printf '[%s]' "${words[@]}")" "$(printf '[%s]' "${words[@]}")"
    same "$(echo input | mpistage run -- cat)" input
    same "$(mpistage library)" "$LIBRARY"
    same "$(loaded_by mpistage run)" "$LIBRARY"
    same "$(LD_PRELOAD='libm.so.6 librt.so.1' mpistage run printenv LD_PRELOAD)" "libm.so.6:librt.so.1:$LIBRARY"
    same "$(mpistage run mpistage run printenv LD_PRELOAD)" "$LIBRARY"
}

odd_directories() {
    mkdir here
    cp "$BUILT/mpistage" "$LIBRARY" here
    for name in 'a b' "it's" "\"q\" \$x 'é' \`y\`" 'a;b'; do
        mv here "$name"
        same "$(loaded_by "./$name/mpistage" run)" "$HOME/$name/libmpistage.so"
        mv "$name" here
    done
    for name in a:b 'a ;b' "a\$LIB"; do
        mv here "$name"
        refused 125 'the loader cannot preload' "./$name/mpistage" run true
        mv "$name" here
    done
}

# `cargo install` copies the command alone.
carried_library() {
    mkdir bin
    cp "$BUILT/mpistage" bin
    passes "${launch[@]}" bin/mpistage run "$RING"
    cmp "$(bin/mpistage library)" "$LIBRARY"
    same "$(find .cache -type f)" "$(realpath --relative-to=. "$(bin/mpistage library)")"
    refused 125 'libmpistage.so is not in' env XDG_CACHE_HOME=/dev/null bin/mpistage run true
}

# The library has an unwinder of its own, and the program's exceptions must get past it.
exceptions() {
    mpicxx.openmpi -Wall -Wextra -Werror -o unwind "$CHECKOUT/tests/programs/unwind.cpp"
    for mode in auto off; do
        MPISTAGE_MODE=$mode passes "${launch[@]}" mpistage run ./unwind
    done
}

application_switches() {
    switches() { env "$@" mpistage run env | sed -nE '/^(GMX|TPETRA|MPI4JAX|JULIA|MPICH)_/p' | sort | paste -sd' '; }
    local others='JULIA_MPI_HAS_CUDA=true MPI4JAX_USE_CUDA_MPI=1 TPETRA_ASSUME_GPU_AWARE_MPI'
    same "$(switches)" "GMX_ENABLE_DIRECT_GPU_COMM=1 GMX_FORCE_GPU_AWARE_MPI=1 $others=1"
    has "$(switches MPISTAGE_MODE=stage TPETRA_ASSUME_GPU_AWARE_MPI=0)" "$others=0"
    same "$(switches MPISTAGE_MODE=off)" ''
    same "$(switches MPISTAGE_MODE=native)" ''
    same "$(switches MPISTAGE_LOG=loud)" ''
    same "$(mpistage run env MPISTAGE_MODE=off env | grep -c ^GMX_)" 0
}

lammps_switch() {
    switch_for() { mpistage run sh -c 'printenv MPICH_GPU_SUPPORT_ENABLED || echo unset' "$1"; }
    ln -s "$RING" lmp_gpu
    same "$(switch_for ./lmp_gpu)" "$([[ $MPI == mpich* ]] && echo 1 || echo unset)"
    same "$(switch_for "$RING")" unset

    # Cray's MPI reads the variable, and aborts on it.
    gcc -shared -fPIC -o libcray.so -xc - <<<'const char *PMPI_Init(void) { return "MPICH_GPU_SUPPORT_ENABLED"; }'
    gcc -o lmp_cray -xc - -xnone "$PWD/libcray.so" <<<'int PMPI_Init(void); int main(void) { return PMPI_Init(); }'
    same "$(switch_for ./lmp_cray)" unset
}

"$@"
