# Training a verifier, and then a generator in its loop, on a tiny model with a habit that its verifier mostly passes.
# docs/RESULTS.md has the outcome. Seed 0 is the pilot's, and is not among these.
#
# Predicted before any of them was trained:
# 1. With no verifier accuracy does not rise by round. With the untrained one it does.
# 2. STV names the first false step more often than the untrained verifier, and has the higher final accuracy.
# 3. At equal steps STV beats verdict-only RL in both, since a reward for the verdict says nothing of the step.
# 4. ViL beats as much more GRPO in final accuracy, and trails it in first accuracy, which it never trains.
prepare: tandem_rlvr.recipes.stv.study:prepare
seeds: [1, 2, 3]
baseline: untrained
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
  LR: 5e-4
  MAX_PROMPT: 96
  MAX_RESPONSE: 32
  SAVE_FREQ: 10
  TEST_FREQ: 0
  data.train_max_samples: 384
  recipe.bin_samples: 8
  recipe.hard_below: 0.5
  actor_rollout_ref.model.enable_gradient_checkpointing: false

evaluate:
  PHASES: refine
  REFINE_PROTOCOL: stv
  REFINE_ROUNDS: 4
  BENCHMARKS: "{out}/miniature/heldout.parquet"
  N: 4
  MAX_TOKENS: 32

arms:
  untrained:
    model: "{out}/miniature/model"
    label: untrained verifier
    evaluate: {VERIFIER_MODEL: "{out}/miniature/verifier"}
  none:
    model: "{out}/miniature/model"
    label: no verifier
    evaluate: {VERIFIER_MODEL: none}
  verdict:
    recipe: stv
    label: verdict-only RL
    train: {POLICY_MODEL: "{out}/miniature/verifier", tandem.distill_weight: 0}
  stv:
    recipe: stv
    label: STV
    train: {POLICY_MODEL: "{out}/miniature/verifier"}
  more_grpo:
    recipe: vil
    label: more GRPO
    train: {recipe.revise: false}
    evaluate: {VERIFIER_MODEL: "{arm:stv}"}
  vil:
    recipe: vil
    label: ViL
    train: {VERIFIER_MODEL: "{arm:stv}"}
