# 1 x 80 GB. A junior shares the senior's engine.
trainer:
  n_gpus_per_node: 1
