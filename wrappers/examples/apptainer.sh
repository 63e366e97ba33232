#!/bin/bash
# A program in a container, with the host's mpistage:  mpirun -n 2 apptainer.sh image.sif ./app
#
# Apptainer drops LD_PRELOAD and hides the host's files. `mpistage run apptainer exec ...` does what
# this script does. The image's glibc must be no older than the library's: the tarball needs 2.28.
# It has not been tried under Apptainer itself.
set -euo pipefail

library=$(mpistage library)
export APPTAINER_CONTAINLIBS=${APPTAINER_CONTAINLIBS:+$APPTAINER_CONTAINLIBS,}$library
export APPTAINERENV_LD_PRELOAD=/.singularity.d/libs/libmpistage.so
exec apptainer exec --nv "$@"
