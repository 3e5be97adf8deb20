# For a recipe with a frozen role.
tandem:
  team:
    junior: ???  # the base model
    pool: null  # several juniors, of which each rollout draws one
    refresh_every: 0  # steps after which the junior takes the senior's weights; 0 for never
    junior_token_weight: null  # a recipe that reads it gives it a default
    junior_replicas: null  # of a relay; one for each node
    engine: auto
    validate: false  # as a team too
    schedule:
      name: paragraph
      senior_probability: 0.5
      max_gap_tokens: 32
      chunk_size: 1
      first_writer: null  # the schedule's own
      sha256: null  # of a schedule's file; it is filled in
    max_steps_without_junior: 5  # in a row; after that the run is plain GRPO, and stops
