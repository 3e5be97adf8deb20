# A tiny generator with a habit, and a verifier of another width that mostly passes it, trained together.
# docs/RESULTS.md has the outcome. Seed 0 is the pilot's, and is not among these.
#
# Predicted before any of them was trained:
# 1. Tango's verifier comes to judge single steps better, though it is told only outcomes.
# 2. At equal generator updates, true step labels beat GRPO, Tango lies between the two, and a frozen verifier, which
#    passes the habit, gives no more than GRPO.
# 3. With alpha falling from 0.1, the differences between generators are small, and may be lost in noise.
prepare: tandem_rlvr.recipes.tango.study:prepare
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
  POLICY_MODEL: "{out}/miniature/step_generator"
  TRAIN_FILES: "{out}/miniature/train.parquet"
  VAL_FILES: "{out}/miniature/validation.parquet"
  TOTAL_STEPS: 6  # by 18 every arm of the pilot was near 95%
  TRAIN_BATCH: 16
  LR: 5e-4
  MAX_PROMPT: 96
  MAX_RESPONSE: 40
  SAVE_FREQ: 100  # and at the end
  TEST_FREQ: 0
  actor_rollout_ref.model.enable_gradient_checkpointing: false

evaluate:
  PHASES: solo
  BENCHMARKS: "{out}/miniature/heldout.parquet"
  N: 8
  MAX_TOKENS: 40

arms:
  before:
    model: "{out}/miniature/step_generator"
    label: before RL
    evaluate:
      PHASES: solo,first_error
      LABELLED_STEPS: "{out}/miniature/labelled_steps.jsonl"
      VERIFIER_MODEL: "{out}/miniature/verifier_of_steps"
      --verifier-tokens: 80
  grpo:
    recipe: tango
    label: GRPO
    train: {recipe.ablation: no_verifier}
  frozen:
    recipe: tango
    label: frozen verifier
    train: {recipe.ablation: frozen_verifier, VERIFIER_MODEL: "{out}/miniature/verifier_of_steps"}
  tango:
    recipe: tango
    label: Tango
    train:
      VERIFIER_MODEL: "{out}/miniature/verifier_of_steps"
      recipe.warm_up: 16
      TOTAL_STEPS: 24  # of which 6 are the generator's
    evaluate:
      PHASES: solo,first_error
      LABELLED_STEPS: "{out}/miniature/labelled_steps.jsonl"
      --verifier-tokens: 80
  true_labels:
    recipe: true_step_labels.py
    label: true step labels
