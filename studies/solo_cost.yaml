# Why does a senior that was trained in tandem trail GRPO alone? This is the setting of pretrained.yaml, at half its
# steps. All arms take equal steps. Each control removes one difference between GRPO and the word schedule.
# docs/RESULTS.md has the outcome.
#
# Predicted before any arm was trained:
# 1. At equal steps the word schedule trails GRPO alone.
# 2. GRPO with half of its tokens masked, which trains on as many tokens as tandem, loses about half of that gap.
# 3. A junior that does not err takes its noise out of the reward, but also hides the senior's errors by writing half
#    of the digits. So that arm is within noise of masked GRPO, and still trails GRPO.
seeds: [1, 2, 3]
baseline: grpo
step: last

environment:
  WANDB_MODE: disabled

train:
  PROFILE: cpu
  TOTAL_STEPS: 30
  SAVE_FREQ: 100  # and at the end
  TEST_FREQ: 0

evaluate:
  PHASES: solo
  N: 4

arms:
  base:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
  grpo:
    recipe: vanilla_grpo
    label: GRPO
  word:
    recipe: tandem_grpo
    train: {SCHEDULE: word}
  perfect:
    recipe: simulated_junior.py
    label: word, with a perfect junior
    train: {recipe.junior: perfect}
  masked:
    recipe: simulated_junior.py
    label: GRPO, half masked
