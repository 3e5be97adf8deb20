# Tiny models on a task that is built to have a jargon, on a CPU. docs/RESULTS.md has the outcome.
#
# Predicted before it ran: tandem matches GRPO alone, beats it in handoff, lowers the junior's cross-entropy and drops
# the shorthand, and a random reward gains nothing. The same holds with the stranger, a junior that no arm trained with.
prepare: tandem_rlvr.recipes.miniature.tandem_study:prepare
seeds: [1, 2, 3]
baseline: grpo
step: last
overlap: true  # on the core that training leaves idle

environment:
  TANDEM_DEVICE: cpu
  OMP_NUM_THREADS: 1  # at this size a second thread only waits
  WANDB_MODE: disabled

train:
  PROFILE: cpu
  BASE_MODEL: "{out}/models/junior"
  POLICY_MODEL: "{out}/models/senior"
  TRAIN_FILES: "{out}/data/train.parquet"
  VAL_FILES: "{out}/data/validation.parquet"
  TOTAL_STEPS: 30
  TRAIN_BATCH: 16
  MINI_BATCH: 8
  ROLLOUT_N: 8
  LR: 3e-4
  MAX_PROMPT: 8
  MAX_RESPONSE: 24
  PPO_MAX_TOKEN: 2048
  SAVE_FREQ: 10
  TEST_FREQ: 0

evaluate:
  BENCHMARKS: "{out}/data/heldout.parquet"
  JUNIOR: ["{out}/models/junior", "{out}/models/stranger"]
  N: 4
  MAX_TOKENS: 24

arms:
  before:
    model: "{out}/models/senior"
  grpo:
    recipe: vanilla_grpo
  tandem:
    recipe: tandem_grpo
    train: {SCHEDULE: word}
  random:
    recipe: tandem_grpo
    train: {SCHEDULE: word, REWARD: random}
