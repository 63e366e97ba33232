#!/usr/bin/env bash
# `mpistage info` and `mpistage config`.
# shellcheck source=tests/command/common.sh
source "$(dirname "$0")/common.sh"

finds_the_mpi() {
    local said
    ln -s "$RING" 'my "app"'
    said=$(LD_PRELOAD=$LIBRARY mpistage info './my "app"' | tr -s ' ')
    case $MPI in
    openmpi*) has "$said" "MPI: Open MPI v${MPI#openmpi}."; has "$said" 'ABI: Open MPI' ;;
    mpich*) has "$said" "MPI: MPICH Version: ${MPI#mpich}."; has "$said" 'ABI: MPICH' ;;
    *) has "$said" 'libmpi_abi.so'; has "$said" 'ABI: MPI standard' ;;
    esac
    has "$said" 'driver: CUDA 13.0'
    has "$said" 'verdict: missing'
    has "$said" 'within a node: express'
    has "$said" 'between nodes: staged'
    has "$(MPISTAGE_MODE=stage mpistage info "$RING")" 'within a node: staged'
    has "$(CUDA_SIM_FAIL=cuInit mpistage info "$RING")" 'cuInit failed'
}

python() {
    PATH=$INSTALLED/python/bin:$PATH
    echo 'open("ran", "w")' >job.py
    has "$(mpistage info ./job.py)" 'libmpi'
    has "$(mpistage info python)" 'libmpi'
    [[ ! -e ran ]]
}

obstacles() {
    problem() { has "$(mpistage info "$1" | grep ^problem; echo "status ${PIPESTATUS[0]}")" "$2"$'\nstatus 1'; }
    refused 1 'cannot find "absent": it is not on PATH' mpistage info absent
    refused 1 'is not a file' mpistage info "$PWD"
    has "$(mpistage info true)" 'none is linked'
    MPISTAGE_LOG=loud problem true 'allowed: off, error, warn, info, debug, trace'

    echo 'int PMPI_Init(void) { return 0; }' >mpi.c
    echo 'int PMPI_Init(void); int main(void) { return PMPI_Init(); }' >main.c
    for flag in -static -static-pie; do
        gcc "$flag" -o static main.c mpi.c
        problem ./static 'LD_PRELOAD has no effect; link it dynamically'
    done
    gcc -o built-in main.c mpi.c
    problem ./built-in 'link it with a shared libmpi'
    gcc -shared -fPIC -o libodd.so mpi.c
    gcc -o odd main.c -L. -lodd
    problem ./odd "cannot find libodd.so; load the program's modules"
    LD_LIBRARY_PATH=$PWD problem ./odd 'every call would go straight to it'

    local setuid=/usr/bin/passwd
    if ((EUID == 0)); then
        setuid=./setuid
        install -o nobody -m 4700 /usr/bin/true "$setuid"
    fi
    problem "$setuid" 'ignores LD_PRELOAD; run a copy that does not'
}

config() {
    install_to PREFIX="$PWD/site"
    mkdir -p site/etc .config/mpistage
    printf 'version = 1\nlog = "info"\ndevice_limit = "1M"\nmode = "native"\n' >site/etc/mpistage.toml
    printf '\xef\xbb\xbfLog = "Debug"\r\nmode = "AUTO"\r\n' >.config/mpistage/config.toml
    local said
    said=$(MPISTAGE_MODE=Stage site/bin/mpistage config | tr -s ' ')
    has "$said" 'MPISTAGE_MODE stage environment'
    has "$said" "MPISTAGE_LOG debug $HOME/.config/mpistage/config.toml:1"
    has "$said" "MPISTAGE_DEVICE_LIMIT 1MiB $HOME/site/etc/mpistage.toml:3"
    has "$said" 'MPISTAGE_NVTX on default'
    has "$(mpistage config --verbose)" 'Allowed: auto, stage, native, off.'

    # The library finds the same site file as the command.
    gcc -I site/include -o active -xc - <<<$'#include <mpistage.h>\nint main(void) { return 10 + mpistage_active(); }'
    same "$(MPISTAGE_CONFIG=/dev/null site/bin/mpistage run ./active || echo $?)" 10
    same "$(site/bin/mpistage run ./active || echo $?)" 11

    refused 0 'did you mean MPISTAGE_MODE?' env MPISTAGE_MOED=off mpistage config
    echo 'pinned_limit = "much"' >>.config/mpistage/config.toml
    refused 1 'config.toml:3: pinned_limit = "much" cannot be read' mpistage config
}

"$@"
