"""The trainer's side of skipping rollouts whose advantage is zero."""

from collections.abc import Mapping, Sequence

from tandem_rlvr.training.metrics import Graded, is_mixed
from tandem_rlvr.training.settings import Config


def may_skip_equal_groups(config: Config) -> bool:
    """Only while the loss is advantage times something, token by token."""
    actor, correction = config.actor_rollout_ref.actor, config.algorithm.rollout_correction
    other_terms = actor.use_kl_loss or actor.entropy_coeff or config.algorithm.use_kl_in_reward
    corrected = correction.rollout_is or correction.rollout_rs or correction.bypass_mode
    plain = actor.policy_loss.loss_mode == "vanilla" and actor.use_dynamic_bsz and not actor.calculate_sum_pi_squared
    return bool(config.tandem.savings and plain and not other_terms and not corrected)


def groups_to_pass(groups: Mapping[str, Sequence[Graded]], ranks: int) -> set[str]:
    """The mixed groups, and enough others to divide among the ranks. Never none, so that the KL is always measured."""
    mixed_first = sorted(groups, key=lambda uid: not is_mixed(groups[uid]))
    count = max(1, sum(map(is_mixed, groups.values())))
    while count * len(groups[mixed_first[0]]) % ranks:
        count += 1
    return set(mixed_first[:count])
