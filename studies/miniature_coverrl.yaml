# Learning without labels, on a tiny model whose majority is wrong wherever a step crosses ten. docs/RESULTS.md has
# the outcome. Seed 0 is the pilot's, and is not among these.
#
# Predicted before any of them was trained:
# 1. TTRL gains first accuracy over a random reward, by losing its stray slips, but gives the habit's answer more often.
# 2. CoVerRL gives the habit's answer less often than before training, and beats TTRL in first and final accuracy.
# 3. Without its filter CoVerRL loses that lead, and its verifier learns to pass the habit.
# 4. A frozen junior does not save TTRL from the habit: label-free tandem ends within noise of it.
# 5. A random reward gains nothing.
#
# The arm random_drop was added once the others had run on these seeds. Predicted before it was trained:
# 6. Dropping as many problems at random does not do the filter's work. That arm trails CoVerRL in first accuracy, and
#    gives the habit's answer more often.
prepare: tandem_rlvr.recipes.coverrl.study:prepare
seeds: [1, 2, 3]
baseline: ttrl
step: last
overlap: true  # on the core that training leaves idle

environment:
  TANDEM_DEVICE: cpu
  OMP_NUM_THREADS: 1  # at this size a second thread only waits
  WANDB_MODE: disabled

train:
  PROFILE: cpu
  BASE_MODEL: "{out}/miniature/model"
  TRAIN_FILES: "{out}/miniature/train.parquet"
  VAL_FILES: "{out}/miniature/validation.parquet"
  TOTAL_STEPS: 20
  TRAIN_BATCH: 16
  MINI_BATCH_ROWS: 256
  ROLLOUT_N: 16
  ROLLOUT_TEMP: 1
  LR: 5e-4
  MAX_PROMPT: 96
  MAX_RESPONSE: 32
  SAVE_FREQ: 10
  TEST_FREQ: 0
  actor_rollout_ref.model.enable_gradient_checkpointing: false

evaluate:
  PHASES: refine
  REFINE_PROTOCOL: coverrl
  BENCHMARKS: "{out}/miniature/heldout.parquet"
  N: 4
  MAX_TOKENS: 32

arms:
  before:
    model: "{out}/miniature/model"
  ttrl:
    recipe: ttrl
    train: {ROLLOUT_N: 32}
  coverrl:
    recipe: coverrl
    train: {recipe.verifications: 4, recipe.revisions: 2}
  no_filter:
    recipe: coverrl
    label: coverrl, no filter
    train: {recipe.verifications: 4, recipe.revisions: 2, recipe.filter: false}
  random_drop:
    recipe: coverrl
    label: coverrl, random filter
    train:
      recipe.verifications: 4
      recipe.revisions: 2
      recipe.filter: false
      recipe.drop_share: 0.61  # of all problems, which is about what the filter drops
  random:
    recipe: kl_reg
    label: random reward
    train: {REWARD: random, KL_COEF: 0.001}
  tandem:
    recipe: ttrl
    label: ttrl, with a junior
    train: {ROLLOUT_N: 32, JUNIOR_MODEL: "{out}/miniature/model", SCHEDULE: word}
