# 2 cores and 16 GB: the same trainer, agent loop and engines, with a small model and task.
tandem:
  most_held_out: 32

data:
  train_files: arithmetic
  val_files: arithmetic
  train_batch_size: 4

actor_rollout_ref:
  model:
    enable_gradient_checkpointing: null  # by the task: see resolve.py
  actor:
    ppo_mini_batch_size: 2
    ppo_max_token_len_per_gpu: null  # room for the longest rollout
    use_torch_compile: false
    optim:
      lr: 3.0e-6
    fsdp_config:
      param_offload: false
      use_torch_compile: false
  ref:
    fsdp_config:
      use_torch_compile: false
  rollout:
    enforce_eager: true  # compiling takes longer than it saves in a short run
    free_cache_engine: false
    enable_sleep_mode: false
    max_num_batched_tokens: 1024
    checkpoint_engine:
      update_weights_bucket_megabytes: 256

trainer:
  device: cpu
  n_gpus_per_node: 1  # trainer processes; Ray counts them as logical GPUs
  total_training_steps: 10
  test_freq: 5
  save_freq: 5
