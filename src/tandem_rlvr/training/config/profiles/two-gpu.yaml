# 2 x 80 GB. Both GPUs train and sample, unless the second holds a relay's junior.
trainer:
  n_gpus_per_node: 2
