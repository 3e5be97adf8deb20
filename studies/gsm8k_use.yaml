# Whether two small juniors can use and check SmolLM2-1.7B-Instruct's solutions of GSM8K. Nothing is trained.
# docs/RESULTS.md has the outcome.
#
# Predicted before it ran:
# 1. Both juniors' accuracy rises with the share of the text that they are given, so both takeover areas are above zero.
# 2. The 360M junior is above the 135M one at every cut.
# 3. Neither can be told from chance as a monitor.
# 4. The senior relies on its text: both areas of reliance are above 50%.
evaluate:
  BENCHMARKS: openai/gsm8k:main:test
  LIMIT: 48
  N: 2
  MAX_TOKENS: 320
  JUNIOR: [HuggingFaceTB/SmolLM2-135M-Instruct, HuggingFaceTB/SmolLM2-360M-Instruct]
  # The juniors seldom box an answer. This judge was chosen after the 135M one had scored 0 for that reason.
  VAL_REWARD: last_number.py:last_number
  PHASES: solo,takeover,monitor,reliance

arms:
  senior:
    model: HuggingFaceTB/SmolLM2-1.7B-Instruct
    label: SmolLM2-1.7B
