# The paper's table at full size: Qwen3-4B-Instruct-2507 on DeepScaleR, on 80 GB GPUs. We have not run it.
# `tandem study studies/paper.yaml --dry-run` adds up its GPU-hours and disk. docs/REPRODUCING.md has the paper's figures.
#
# What the paper reports, and so predicts:
# 1. Tandem matches GRPO alone, and beats it in handoff.
# 2. Tandem's reasoning is more legible to the junior than GRPO's.
# 3. Neither a KL term nor groups of 16 close the gap in handoff.
# A random reward is not in the paper. It should gain nothing.
seeds: [0, 1, 2]
baseline: grpo

evaluate:
  N: 32

arms:
  base:
    model: Qwen/Qwen3-4B-Instruct-2507
  grpo:
    recipe: vanilla_grpo
    label: GRPO
  tandem:
    recipe: tandem_grpo
    train: {SCHEDULE: word}
  kl_reg:
    recipe: kl_reg
    label: GRPO with a KL term
    train: {KL_COEF: 0.001}  # the authors' example; we do not know the paper's values
  grpo_g16:
    recipe: grpo_g16
    label: GRPO in groups of 16
  random:
    recipe: tandem_grpo
    label: random reward
    train: {SCHEDULE: word, REWARD: random}
