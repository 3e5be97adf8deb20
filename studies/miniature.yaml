# Tiny models on a task that is built to have a jargon, on a CPU. docs/RESULTS.md has the outcome.
#
# The settings were fixed on the seeds 0 to 3, which are not among these.
#
# Predicted before any of them was trained:
# 1. Tandem matches GRPO alone, beats it in handoff, lowers the junior's cross-entropy and drops the shorthand. The same
#    holds with the stranger, a junior that no arm trained with. A random reward gains nothing.
# 2. Under GRPO the takeover area is about zero or less, since the shorthand loses the junior. Under tandem it is higher.
# 3. Both listeners drop the shorthand too, and beat GRPO in handoff and takeover. Neither beats tandem by more than
#    noise, and the one that is paid by cross-entropy has the lowest cross-entropy.
# 4. The KL term keeps the shorthand near its starting half, so kl_reg lies between GRPO and tandem in handoff.
# 5. The junior monitors plain steps better than shorthand, so it catches more planted errors under tandem than under GRPO.
# 6. Every trained arm relies on its text about equally, whatever its notation.
prepare: tandem_rlvr.recipes.miniature.tandem_study:prepare
seeds: [4, 5, 6]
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
  PHASES: solo,handoff,legibility,takeover,monitor,reliance
  TEXTS: 4
  # These models know only the words of their task.
  --monitor-prompt: "{problem} ok{solution}"
  --answer-cue: ' \boxed{'

arms:
  before:
    model: "{out}/models/senior"
  grpo:
    recipe: vanilla_grpo
  tandem:
    recipe: tandem_grpo
    train: {SCHEDULE: word}
  listener:
    recipe: listener
    label: listener (takeover)
  listener_ce:
    recipe: listener
    label: listener (cross-entropy)
    train: {recipe.bonus: cross_entropy}
  kl_reg:
    recipe: kl_reg
    train: {KL_COEF: 0.05}
  random:
    recipe: tandem_grpo
    train: {SCHEDULE: word, REWARD: random}
