#!/usr/bin/env bash
# `mpistage run` with launchers.
# shellcheck source=tests/command/common.sh
source "$(dirname "$0")/common.sh"

# Sets `remote` to a launcher whose ranks start as they do through ssh, with a fresh environment.
# The other node is a loopback address, which Open MPI 5's daemons refuse.
use_other_node() {
    cat >shell <<'END'
#!/bin/bash
while [[ $1 != 127.0.0.2 ]]; do shift; done
exec env -i PATH=/usr/bin:/bin HOME="$HOME" TMPDIR="$TMPDIR" TEST_JOB="$TEST_JOB" bash -c "${*:2}"
END
    chmod +x shell
    if [[ $MPI == openmpi* ]]; then
        export OMPI_MCA_plm_rsh_agent=$PWD/shell
        remote=("${launch[0]}" --allow-run-as-root --oversubscribe --bind-to none --host 127.0.0.2:2)
    else
        remote=("${launch[0]}" -launcher ssh -launcher-exec "$PWD/shell" -localhost 127.0.0.1 -hosts 127.0.0.2)
    fi
}

show=(sh -c "echo \"\$LD_PRELOAD,\$MPISTAGE_MODE,\$GMX_FORCE_GPU_AWARE_MPI,\$MINE\"")

either_side() {
    passes "${launch[@]}" mpistage run "$RING"
    passes mpistage run "${launch[@]}" "$RING"
}

other_node() {
    use_other_node
    export MPISTAGE_MODE=stage
    if [[ $MPI == openmpi* ]]; then
        same "$(LD_PRELOAD=$LIBRARY "${remote[@]}" -n 1 "${show[@]}")" ,,,
    fi
    same "$(mpistage run timeout 60 "${remote[@]}" -n 1 "${show[@]}" : -n 1 "${show[@]}" | paste -sd' ')" \
        "$LIBRARY,stage,1, $LIBRARY,stage,1,"
}

own_exports() {
    use_other_node
    same "$(mpistage run "${remote[@]}" -x MINE=x -x LD_PRELOAD=libm.so.6 -n 1 "${show[@]}")" "libm.so.6:$LIBRARY,,1,x"
    same "$(OMPI_MCA_mca_base_env_list=MINE=y mpistage run "${remote[@]}" -n 1 "${show[@]}")" "$LIBRARY,,1,y"
    same "$(mpistage run "${remote[@]}" --mca mca_base_env_list MINE=z -n 1 "${show[@]}")" "$LIBRARY,,1,z"
}

example() {
    mkdir bin
    ln -s "${launch[0]}" bin/mpirun
    PATH=$PWD/bin:$PATH passes "$CHECKOUT/wrappers/examples/openmpi.sh" "${launch[@]:1}" "$RING"
}

# Neither is installed: this checks what they would be given.
slurm_and_apptainer() {
    export MPISTAGE_MODE=off
    exported() { SLURM_EXPORT_ENV=$1 mpistage run printenv SLURM_EXPORT_ENV; }
    same "$(exported ALL)" ALL
    same "$(exported NONE)" LD_PRELOAD,MPISTAGE_MODE
    same "$(exported A,B=1)" A,B=1,LD_PRELOAD,MPISTAGE_MODE

    printf '#!/bin/sh\nprintenv APPTAINERENV_LD_PRELOAD APPTAINER_CONTAINLIBS\n' >apptainer
    chmod +x apptainer
    local inside=/.singularity.d/libs/libmpistage.so
    same "$(APPTAINER_CONTAINLIBS=/a.so mpistage run ./apptainer exec | paste -sd' ')" "$inside /a.so,$LIBRARY"
}

"$@"
