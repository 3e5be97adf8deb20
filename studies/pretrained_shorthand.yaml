# A pretrained model with a reason to drift: shorthand.py teaches SmolLM2-135M-Instruct an expert's
# shorthand. The junior is the untouched model, and SmolLM2-360M-Instruct is a junior that no arm trains with.
# Seed 0 is the pilot's, and is not among these. docs/RESULTS.md has the outcome.
#
# Predicted before any arm was trained:
# 1. GRPO moves to the shorthand. It is best alone, and does no better in handoff than the model that it started from.
# 2. Both schedules move away from the shorthand. They trail GRPO alone, and beat it in handoff with both juniors.
# 3. The KL term slows the drift, so kl_reg lies between GRPO and the starting model in its share of shorthand.
# 4. The listener drops the shorthand too, and is within noise of the better schedule in handoff.
# 5. A random reward gains nothing, alone or in handoff.
prepare: shorthand.py:teach
seeds: [1, 2, 3]
baseline: grpo
step: last
overlap: true

environment:
  OMP_NUM_THREADS: 1  # so that training and evaluation have a core each
  WANDB_MODE: disabled

train:
  PROFILE: cpu
  POLICY_MODEL: "{out}/senior"
  TOTAL_STEPS: 8  # by 4 the pilot's GRPO wrote nine texts of ten in shorthand
  LR: 1e-5
  SAVE_FREQ: 100  # and at the end
  TEST_FREQ: 0

evaluate:
  PHASES: solo,handoff
  JUNIOR: [HuggingFaceTB/SmolLM2-135M-Instruct, HuggingFaceTB/SmolLM2-360M-Instruct]
  N: 1
  LIMIT: 96

arms:
  before:
    model: "{out}/senior"
    label: before RL
  grpo:
    recipe: vanilla_grpo
    label: GRPO
  word:
    recipe: tandem_grpo
    train: {SCHEDULE: word, JUNIOR_MODEL: HuggingFaceTB/SmolLM2-135M-Instruct}
  paragraph:
    recipe: tandem_grpo
    train: {JUNIOR_MODEL: HuggingFaceTB/SmolLM2-135M-Instruct}
  kl_reg:
    recipe: kl_reg
    train: {KL_COEF: 0.05}
  listener:
    recipe: listener
    train: {recipe.bonus: cross_entropy, JUNIOR_MODEL: HuggingFaceTB/SmolLM2-135M-Instruct}
  random:
    recipe: vanilla_grpo
    label: random reward
    train: {REWARD: random}
