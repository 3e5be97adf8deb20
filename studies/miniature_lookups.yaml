# Tandem against GRPO in an environment: the miniature's sums, with each change behind a lookup. docs/RESULTS.md has
# the outcome.
#
# The settings are those of miniature.yaml, with a longer budget for the observations. It has 20 steps, after which
# both arms had levelled off on the pilot's seed, 0.
#
# Predicted before any of these seeds was trained:
# 1. Both arms gain alone, and GRPO gains at least as much as tandem, since the shorthand is the more accurate notation.
# 2. GRPO moves to the shorthand, which the junior cannot go on from, so its handoff accuracy falls below the start's.
# 3. Tandem drops the shorthand, and beats GRPO in handoff by 20 points or more.
# 4. Tandem has the lower cross-entropy for the junior, and the larger takeover area.
prepare: tandem_rlvr.recipes.miniature.lookups_study:prepare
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
  RL_ENV: lookups.py:Lookups
  BASE_MODEL: "{out}/models/lookup_junior"
  POLICY_MODEL: "{out}/models/lookup_senior"
  TRAIN_FILES: "{out}/data/train.jsonl"
  VAL_FILES: "{out}/data/validation.jsonl"
  TOTAL_STEPS: 20
  TRAIN_BATCH: 16
  MINI_BATCH: 8
  ROLLOUT_N: 8
  LR: 3e-4
  MAX_PROMPT: 8
  MAX_RESPONSE: 40
  PPO_MAX_TOKEN: 2048
  SAVE_FREQ: 20
  TEST_FREQ: 0

evaluate:
  RL_ENV: lookups.py:Lookups
  BENCHMARKS: "{out}/data/heldout.jsonl"
  JUNIOR: "{out}/models/lookup_junior"
  N: 4
  MAX_TOKENS: 40
  PHASES: solo,handoff,legibility,takeover
  TEXTS: 1

arms:
  before:
    model: "{out}/models/lookup_senior"
  grpo:
    recipe: vanilla_grpo
  tandem:
    recipe: tandem_grpo
    train: {SCHEDULE: turn}
