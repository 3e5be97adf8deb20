# SmolLM2-135M-Instruct on the built-in task, under the cpu profile's settings. docs/RESULTS.md has the outcome.
#
# Predictions:
# 1. If `paragraph` trails GRPO alone because its senior never writes the addition, then a random first writer closes
#    at least half of that gap, and raises the share of right answers after a right first step.
# 2. In handoff the junior writes the addition for every arm, so the arms differ by less than they do alone.
# 3. Every tandem arm is more legible than GRPO.
seeds: [0]
baseline: grpo
step: last

train:
  PROFILE: cpu
  TOTAL_STEPS: 60
  SAVE_FREQ: 20
  TEST_FREQ: 0

evaluate:
  N: 4

arms:
  base:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
  grpo:
    recipe: vanilla_grpo
    label: GRPO
  paragraph:
    recipe: tandem_grpo
    label: paragraph, senior first
    train: {ENGINE: relay}  # as for the published figures; the paired engine draws other samples
  random_first:
    recipe: tandem_grpo
    label: paragraph, random first
    train: {FIRST_WRITER: random, ENGINE: relay}
  word:
    recipe: tandem_grpo
    train: {SCHEDULE: word}
