# The authors' released senior against the model that it started from. Nothing is trained, and one GPU is enough.
# We have not run it. The authors released no GRPO arm, so this cannot show that tandem beats GRPO.
#
# What the paper reports, and so predicts:
# 1. The senior beats its base alone.
# 2. In handoff with the base it keeps nearly all of its accuracy alone: 99.8% of its pass@4.
baseline: base

evaluate:
  N: 32
  JUNIOR: Qwen/Qwen3-4B-Instruct-2507

arms:
  base:
    model: Qwen/Qwen3-4B-Instruct-2507
  tandem:
    model: difanjiao/TT-Word-Qwen3-4B-Instruct-2507-DeepScaleR
    label: the authors' senior
