#!/bin/bash
# Open MPI, without `mpistage run`:  openmpi.sh -n 8 --hostfile hosts ./app
#
# Ranks that mpirun starts through ssh get only the variables that are named with -x. With the module
# loaded, `-x LD_PRELOAD` is enough. Name each MPISTAGE_ variable that you set in the same way.
set -euo pipefail

library=$(mpistage library)
exec mpirun -x LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD:}$library" "$@"
