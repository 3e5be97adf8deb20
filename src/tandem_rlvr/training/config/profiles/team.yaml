# For a recipe with a frozen role.
tandem:
  team:
    junior: ???  # the base model
    junior_token_weight: null  # a recipe that reads it gives it a default
    junior_replicas: null  # of a relay; one for each node
    engine: auto
    validate: false  # as a team too
    schedule:
      name: paragraph
      senior_probability: 0.5
      max_gap_tokens: 32
      chunk_size: 1
    max_steps_without_junior: 5  # in a row; after that the run is plain GRPO, and stops
