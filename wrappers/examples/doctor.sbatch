#!/bin/bash
#SBATCH --job-name=mpistage-doctor --nodes=2 --ntasks-per-node=2 --gpus-per-node=2 --time=00:10:00
# Records the site's verdict on the MPI that is loaded:  sbatch doctor.sbatch ./any-mpi-program
#
# Submit it with the modules and transport settings of the users' jobs, as someone who may write to the
# `verdicts` directory of the site's file. Repeat it for each MPI and kind of GPU, and after each upgrade
# of an MPI or the driver.
set -euo pipefail
program=${1:?name a program that is linked with the MPI}

# Every user must be able to read the verdict.
umask 022
status=0
# Two ranks on each of two nodes test both the node and the network. Use the launcher that jobs use.
mpistage doctor --jobs 1 --limit 480 --program "$program" -- srun --export=ALL || status=$?
mpistage info "$program"

# 3 means that faults were found. The verdict keeps jobs away from them.
exit $((status == 3 ? 0 : status))
