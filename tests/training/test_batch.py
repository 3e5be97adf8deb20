import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tandem_rlvr import Row, TandemError
from tandem_rlvr.training.backend.batch import Batch
from tests.support.episodes import response, row


def test_any_groups_fill_equal_mini_batches_whole_and_in_order(resolved):
    run = resolved(TRAIN_BATCH=6, MINI_BATCH=2)

    @settings(suppress_health_check=list(HealthCheck))
    @given(st.lists(st.lists(st.booleans(), min_size=2, max_size=5), min_size=1, max_size=9), st.integers(1, 4))
    def holds(rewards, ranks):
        groups = {str(n): [row(float(reward)) for reward in group] for n, group in enumerate(rewards)}
        batch = Batch(groups, run, ranks)
        fields, (size,) = batch.fields(), {len(keys) for keys in batch.mini_batches}
        names = [[fields[key]["uid"] for key in keys if key not in batch.padding] for keys in batch.mini_batches]
        assert size % ranks == 0 and len(names) == min(3, len(groups))
        assert [name for part in names for name in part] == [name for name in groups for _ in groups[name]]
        assert sum(len(set(part)) for part in names) == len(groups)
        assert not any(fields[key]["loss_mask"].any() for key in batch.padding)
        passed = [fields[key]["uid"] for key in batch.keys_with_a_gradient()]
        assert passed and len(passed) % ranks == 0
        for name, group in zip(groups, rewards, strict=True):
            assert passed.count(name) in ((len(group),) if len(set(group)) > 1 else (0, len(group)))

    holds()


def test_weights_that_the_loss_cannot_carry_are_refused(resolved):
    with pytest.raises(TandemError, match="9 distinct weights"):
        Batch({"g": [row(weights=[n + 1]) for n in range(9)]}, resolved(), 1)
    with pytest.raises(TandemError, match="another loss_mode or loss_agg_mode"):
        other = resolved("tandem_grpo", "actor_rollout_ref.actor.loss_agg_mode=seq-mean-token-sum")
        Batch({"g": [row(weights=[0.5]), row()]}, other, 1)


def test_each_of_coverrls_updates_holds_one_role(resolved):
    roles = ["solve", "verify", "verify", "revise", "solve", "solve", "verify"]
    groups = {str(n): [Row(response(role=role), 0.0) for _ in range(4)] for n, role in enumerate(roles)}
    batch = Batch(groups, resolved("coverrl", MINI_BATCH_ROWS=8), 1)
    found = [{batch.rows[key].response.role for key in keys if key not in batch.padding} for keys in batch.mini_batches]
    assert found == [{"solve"}, {"solve"}, {"verify"}, {"verify"}, {"revise"}]
