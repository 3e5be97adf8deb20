# The control, held near the base model by a KL term in the loss.
actor_rollout_ref:
  actor:
    use_kl_loss: true
    kl_loss_coef: null  # KL_COEF; the paper's values are not known, so there is no default
    kl_loss_type: low_var_kl
