from statistics import fmean

import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.tasks import rewards

RIGHT, WRONG, UNBOXED = r"\boxed{7}", r"\boxed{8}", "7"


def test_the_format_reward_pays_for_any_box():
    found = [rewards.format_reward("", text, "7", {}) for text in (RIGHT, WRONG, UNBOXED, r"\boxed{7")]
    assert [(each["score"], each["acc"]) for each in found] == [(1, 1), (1, 0), (0, 0), (0, 0)]


def test_the_random_reward_is_a_fair_coin_that_follows_the_seed_alone():
    right, wrong = (
        [rewards.random_reward("", text, "7", {"seed": seed})["score"] for seed in range(2000)]
        for text in (RIGHT, WRONG)
    )
    assert right == wrong and fmean(right) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "own.py was not found"),
        ("def reward(:", "does not load: SyntaxError"),
        ("import nowhere_to_be_found", "does not load: ModuleNotFoundError"),
        ("def other(**arguments): ...", "has no function reward"),
        ("def reward(text, gold): ...", "must take the arguments data_source, solution_str"),
    ],
)
def test_a_faulty_reward_file_is_named_before_anything_starts(tmp_path, source, message):
    if source:
        (tmp_path / "own.py").write_text(source)
    with pytest.raises(TandemError, match=message):
        rewards.checked_file(**rewards.located(f"{tmp_path}/own.py:reward"), keywords={})
