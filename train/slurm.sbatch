#!/usr/bin/env bash
# From the checkout's root, once installed: [VARIABLES] sbatch [--nodes=N] train/slurm.sbatch ARM [KEY=VALUE ...]
# Slurm requeues the job when it is preempted, and the job requeues itself at its time limit. The run then resumes.
#SBATCH --job-name=tandem
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=16
#SBATCH --mem=200G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@180
#SBATCH --open-mode=append
set -euo pipefail
# shellcheck source=env/common.sh
source "$SLURM_SUBMIT_DIR/env/common.sh"  # Slurm runs a copy of this file, from elsewhere
require_environment

if ((SLURM_JOB_NUM_NODES > 1)); then
    port=$((20000 + SLURM_JOB_ID % 10000))
    RAY_AUTH_TOKEN=$("$ENV_BIN/python" -c 'import secrets; print(secrets.token_hex(32))')
    export NNODES=$SLURM_JOB_NUM_NODES RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0
    ray_home=$(mktemp -d)
    echo '{}' >"$ray_home/ray_bootstrap_config.yaml"  # without it, the head asks cloud metadata addresses
    HOME=$ray_home "$ENV_BIN/ray" start --head --port="$port" --include-dashboard=false --num-cpus="$SLURM_CPUS_PER_TASK"
    export RAY_ADDRESS=$SLURMD_NODENAME:$port
    # srun does not inherit --cpus-per-task from sbatch, and would give each node one.
    srun --nodes=$((NNODES - 1)) --ntasks=$((NNODES - 1)) --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        --exclude="$SLURMD_NODENAME" "$ENV_BIN/ray" start --address="$RAY_ADDRESS" --num-cpus="$SLURM_CPUS_PER_TASK" --block &
fi

"$ENV_BIN/tandem" train "$@" &
training=$!

requeue() {
    kill -TERM "$training"
    wait "$training" || true  # it reports being stopped, and fails
    scontrol requeue "$SLURM_JOB_ID"
    exit
}
trap requeue USR1
wait "$training"
