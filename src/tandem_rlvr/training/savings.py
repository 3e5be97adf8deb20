"""The trainer's side of skipping rollouts whose advantage is zero."""

from collections.abc import Mapping, Sequence

from tandem_rlvr.training.metrics import Graded, is_mixed
from tandem_rlvr.training.settings import Config, loss_is_plain


def may_skip_equal_groups(config: Config) -> bool:
    """Only while the loss is advantage times something, token by token."""
    actor = config.actor_rollout_ref.actor
    other_terms = actor.use_kl_loss or actor.entropy_coeff or actor.calculate_sum_pi_squared
    return bool(config.tandem.savings and loss_is_plain(config) and actor.use_dynamic_bsz and not other_terms)


def groups_to_pass(groups: Mapping[str, Sequence[Graded]], ranks: int) -> set[str]:
    """The mixed groups, and enough others to divide among the ranks. Never none, so that the KL is always measured."""
    mixed_first = sorted(groups, key=lambda uid: not is_mixed(groups[uid]))
    count = max(1, sum(map(is_mixed, groups.values())))
    while count * len(groups[mixed_first[0]]) % ranks:
        count += 1
    return set(mixed_first[:count])
