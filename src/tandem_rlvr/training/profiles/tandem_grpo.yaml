# The senior and a frozen junior write each rollout in turns.
tandem:
  team:
    junior: ???  # the base model
    junior_token_weight: 0.0
    junior_replicas: null  # of a relay; one for each node
    engine: auto
    validate: false  # as a team too
    schedule:
      name: paragraph
      senior_probability: 0.5
      max_gap_tokens: 32
      chunk_size: 1
    max_steps_without_junior: 5  # in a row; after that the run is plain GRPO, and stops
