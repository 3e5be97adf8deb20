# shellcheck shell=bash
# Sourced by every Slurm job of ours: the site's own set-up, and going on after the time limit.
#   JOB_SETUP    shell commands that run first, such as `module load gcc`
#   JOB_PREFIX   a command that each of ours runs under, such as `apptainer exec --nv tandem.sif`

prefix=()

prepare_job() {
    set +u  # module's own scripts read variables that are not set
    eval "${JOB_SETUP-}"
    eval "prefix=(${JOB_PREFIX-})"
    set -u
    # A run saves before this time. Slurm sets it by itself from version 23.02 on.
    if [[ -z ${SLURM_JOB_END_TIME-} ]]; then
        local job=$SLURM_JOB_ID end
        [[ -z ${SLURM_ARRAY_JOB_ID-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
        end=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$job" --format=%e)
        [[ ! $end =~ ^[0-9]+$ ]] || export SLURM_JOB_END_TIME=$end  # a job without a limit has none
    fi
}

with_prefix() {
    "${prefix[@]}" "$@"
}

# Run a command. When Slurm warns of the time limit, stop it and requeue the job, in which it then resumes.
run_until_time_limit() {
    "${prefix[@]}" "$@" &
    working=$!
    trap requeue USR1
    wait "$working"
}

requeue() {
    kill -TERM "$working"
    wait "$working" || true  # it reports being stopped, and fails
    scontrol requeue "$SLURM_JOB_ID"
    exit
}
