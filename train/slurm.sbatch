#!/usr/bin/env bash
# From the checkout's root, once installed: [VARIABLES] sbatch [--nodes=N] train/slurm.sbatch ARM [KEY=VALUE ...]
# Slurm requeues the job when it is preempted, and the job requeues itself at its time limit. The run then resumes.
# The sizes below are for tandem_grpo and its controls. `tandem train ARM --dry-run` prints those of any run. As published:
#   stv, vil   TRAIN_GPUS=4 sbatch --gpus-per-node=4 --mem=260G ...
#   tango      TRAIN_GPUS=4 sbatch --gpus-per-node=4 --mem=570G ...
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
# shellcheck source=env/slurm_job.sh
source "$ROOT/env/slurm_job.sh"
prepare_job
require_environment

if ((SLURM_JOB_NUM_NODES > 1)); then
    port=$((20000 + SLURM_JOB_ID % 10000))
    RAY_AUTH_TOKEN=$(with_prefix "$ENV_BIN/python" -c 'import secrets; print(secrets.token_hex(32))')
    export NNODES=$SLURM_JOB_NUM_NODES RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0
    ray_home=$(mktemp -d)
    echo '{}' >"$ray_home/ray_bootstrap_config.yaml"  # without it, the head asks cloud metadata addresses
    # It blocks, since a container's files go when its command ends.
    with_prefix env HOME="$ray_home" "$ENV_BIN/ray" start --head --port="$port" --include-dashboard=false \
        --num-cpus="$SLURM_CPUS_PER_TASK" --block &
    head=$!
    export RAY_ADDRESS=$SLURMD_NODENAME:$port
    until with_prefix "$ENV_BIN/ray" health-check --address="$RAY_ADDRESS" &>/dev/null; do
        kill -0 "$head" 2>/dev/null || fail "Ray's head did not start; its reason is above."
        sleep 2
    done
    # srun does not inherit --cpus-per-task from sbatch, and would give each node one.
    srun --nodes=$((NNODES - 1)) --ntasks=$((NNODES - 1)) --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        --exclude="$SLURMD_NODENAME" "${prefix[@]}" "$ENV_BIN/ray" start --address="$RAY_ADDRESS" \
        --num-cpus="$SLURM_CPUS_PER_TASK" --block &
fi

run_until_time_limit "$ENV_BIN/tandem" train "$@"
