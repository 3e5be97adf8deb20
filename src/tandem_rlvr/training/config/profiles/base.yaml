# The paper's hyper-parameters, laid over verl's ppo_trainer. A profile is laid over this, and then a recipe's defaults.
tandem:
  arm: ???
  profile: ???
  seed: 0
  task: null  # FILE.py:NAME of a task of the user's own
  environment: null  # RL_ENV. The next four have their defaults in tasks/environments/environment.py
  max_turns: null
  max_observation: null  # tokens
  environment_timeout: null  # seconds
  check_environment_seed: null
  only_task: null  # the one task whose problems the recipe can take, such as math
  examples: 0  # worked solutions before each problem
  thinking: false  # the chat template's enable_thinking
  drop_odd_rows: false  # of a user's problem files, instead of refusing them
  keep_overlap: false  # train on copies of validation, test and benchmark problems, as the paper does
  test_files: null  # what evaluation takes by default; without them a run on its own kind of problems holds some out
  most_held_out: 1000  # of the training problems, for a validation or test set that is not named
  export_dtype: float32  # of hf/; bfloat16 halves it, and rounds small updates away
  share_gpus: null  # frozen engines lie on the trainers' GPUs; by default if they can have none of their own
  check_fit: true  # refuse a run whose estimated memory or disk is not there
  max_grader_failure_share: 0.05  # of recent answers; more timeouts and errors than this stop the run
  max_sampler_gap: 0.01  # nats a token, between an engine and a second pass over its tokens; more stops the run
  savings: true  # skip trainer work that cannot change the update (docs/PERFORMANCE.md)
  val_reward: null  # a path and a name; by default the task's own verdict
  reward_weights: null  # under REWARD=composite; by default those of rewards/composite.py
  curriculum: null  # true draws problems by their running pass rate
  label_free: null  # true in a recipe whose episodes get no answer
  accept_changed_recipe: null  # true lets a run resume although its recipe's file has changed
  mini_batch_rows: null  # responses in an optimizer update, in MINI_BATCH's place
  one_role_per_update: null  # with mini_batch_rows: an update holds responses of one `role`, such as "verify"
  max_troubled_steps: 5  # in a row, in which the recipe's `metrics` finds a fault; then the run stops
  builds_rows: null  # true if the recipe makes what it trains on from the problems; it is filled in
  data_seed: null  # of what is sampled for that; by default 0, so that all seeds of a run share it
  online: null  # whether Helper() roles have engines in training; by default true, unless the recipe builds rows
  distill_weight: null  # of a recipe's `token_loss`; by default 1, and 0 does without the teacher
  distill_top_k: null  # the student's likeliest tokens, which that loss is over; by default 100
  max_teacher_prompt: null  # tokens; by default twice MAX_PROMPT
  chat_template: null  # in place of the model's own, in training and in its saves
  stop_at: null  # a text that ends the senior's responses, in training and in its saves
  team: null  # see team.yaml

recipe: {}  # a recipe's own options
roles: {}  # the settings of a recipe's further roles; see config/roles.py

algorithm:
  adv_estimator: grpo

data:
  train_files: deepscaler
  val_files: deepscaler
  train_batch_size: 16
  max_prompt_length: 1024
  max_response_length: 3000
  seed: ${tandem.seed}
  dataloader_num_workers: 0

actor_rollout_ref:
  model:
    use_remove_padding: true
  actor:
    strategy: fsdp2
    ppo_mini_batch_size: 8
    use_dynamic_bsz: true
    ppo_max_token_len_per_gpu: 10000
    loss_agg_mode: token-mean
    clip_ratio: 0.2
    clip_ratio_low: ${.clip_ratio}
    clip_ratio_high: ${.clip_ratio}
    clip_ratio_c: 3.0
    entropy_coeff: 0
    entropy_from_logits_with_chunking: true
    optim:
      lr: 1.0e-6
      weight_decay: 0.01
      betas: [0.9, 0.999]
      clip_grad: 1.0
    fsdp_config:
      param_offload: true
      optimizer_offload: ${.param_offload}
    checkpoint:
      save_contents: [model, optimizer, extra, hf_model]
      load_contents: [model, optimizer, extra]
  rollout:
    name: vllm
    n: 8
    temperature: 0.6
    top_p: 1.0
    top_k: -1
    seed: ${tandem.seed}
    tensor_model_parallel_size: 1
    gpu_memory_utilization: 0.85
    enforce_eager: null  # by the engine: see resolve.py
    val_kwargs:  # temperature, top_p and top_k are evaluation's
      n: 4
      do_sample: true

reward:
  num_workers: 0  # the agent loop calls the reward itself, so that an error in it stops the run
  custom_reward_function:
    path: built-in
    name: math_reward

transfer_queue:
  enable: true
  backend:
    SimpleStorage:
      num_data_storage_units: 1

trainer:
  project_name: tandem-rlvr
  experiment_name: ${tandem.arm}
  default_local_dir: null  # CKPT_ROOT/EXP_NAME
  logger: [console, wandb]
  total_epochs: 2
  total_training_steps: 200
  val_before_train: null  # by default true, unless the run never validates
  test_freq: 20
  save_freq: 20
  max_actor_ckpt_to_keep: 1
