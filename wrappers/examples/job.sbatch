#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --time=00:30:00
# A Slurm job:  sbatch job.sbatch ./app ARGUMENT...
set -euo pipefail

summaries=mpistage-$SLURM_JOB_ID
export MPISTAGE_SUMMARY_FILE=$summaries/%r.json

# After `sbatch --export=NONE`, srun would pass on none of this script's variables.
srun --export=ALL mpistage run "$@"
mpistage merge "$summaries"
