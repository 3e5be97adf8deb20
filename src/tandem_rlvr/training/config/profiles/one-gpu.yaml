# 1 x 80 GB. A junior shares the senior's engine, or else its GPU.
trainer:
  n_gpus_per_node: 1
