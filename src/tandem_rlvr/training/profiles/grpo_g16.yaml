# The control with groups of 16, which matches tandem's two forward passes for each token.
actor_rollout_ref:
  rollout:
    n: 16
