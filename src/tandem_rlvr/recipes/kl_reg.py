"""The control, held near the base model by a KL term in the loss."""

from tandem_rlvr import Settings, TandemError
from tandem_rlvr.recipes import grpo

roles, episode = grpo.roles, grpo.episode
defaults = {
    "actor_rollout_ref.actor.use_kl_loss": True,
    "actor_rollout_ref.actor.kl_loss_coef": None,  # KL_COEF; the paper's values are not known, so there is no default
    "actor_rollout_ref.actor.kl_loss_type": "low_var_kl",
}


def check(settings: Settings) -> None:
    grpo.check(settings)
    if not (settings.actor.use_kl_loss and (settings.actor.kl_loss_coef or 0) > 0):
        raise TandemError(
            "kl_reg needs KL_COEF above 0, such as KL_COEF=0.001. Without a KL term it would be vanilla_grpo."
        )
