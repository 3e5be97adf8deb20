import json
import math

import numpy as np
import pytest

from tandem_rlvr.cli import main
from tests.support.results import make_result

ZIPF = 1 / np.arange(1, 1501)


def divergence(one, other):
    p, q = one / sum(one), other / sum(other)
    return sum(a * math.log(2 * a / (a + b)) + b * math.log(2 * b / (a + b)) for a, b in zip(p, q, strict=True)) / 2


def drift_of(folder, texts):
    """`texts` holds, for each arm, each problem's samples."""
    flags = ["--out", str(folder / "drift.json")]
    for name, problems in texts.items():
        correct = {"a": [[True] * len(samples) for samples in problems]}
        path = make_result(
            folder / name / "solo.json", "solo", correct, each=lambda idx, p=problems: {"token_ids": p[idx]}
        )
        flags += [f"--{name}", str(path)]
    main(["eval", "drift", *flags])
    return json.loads((folder / "drift.json").read_text())


def sampled(seed, samples=8, length=40, weights=ZIPF, problems=40):
    return (
        np.random.default_rng(seed)
        .choice(len(weights), (problems, samples, length), p=weights / weights.sum())
        .tolist()
    )


@pytest.mark.parametrize("tandem", [{"samples": 32}, {"length": 52}], ids=["more_samples", "longer_texts"])
def test_samples_of_one_distribution_do_not_differ(tmp_path, capsys, tandem):
    drift = drift_of(tmp_path, {"base": sampled(0), "grpo": sampled(1), "tandem": sampled(2, **tandem)})
    grpo, tandem = drift["jensen_shannon"].values()
    assert tandem["total"] == pytest.approx(grpo["total"], rel=0.04)
    assert grpo["noise_floor"] == pytest.approx(grpo["total"], rel=0.04)
    low, high = drift["tandem_minus_grpo"]["interval"]
    assert low < 0 < high
    moved = drift["most_moved"]
    assert moved["reversed_share"] == pytest.approx(moved["noise_floor"]["reversed_share"], abs=0.05)
    assert f"{grpo['total']:.5f}  {grpo['noise_floor']:.5f}" in " ".join(capsys.readouterr().out.split()).replace(
        " ", "  "
    )


def test_a_real_move_stands_above_the_floor(tmp_path):
    drift = drift_of(tmp_path, {"base": sampled(0), "grpo": sampled(1, weights=ZIPF**1.3), "tandem": sampled(2)})
    grpo = drift["jensen_shannon"]["grpo"]
    assert grpo["total"] > 1.5 * grpo["noise_floor"]
    assert drift["tandem_minus_grpo"]["interval"][1] < 0


def test_the_interval_equals_a_plain_bootstrap(tmp_path, capsys):
    draws = np.random.default_rng(0)
    texts = {
        name: [[draws.choice(5, 30, p=draws.dirichlet(lean)).tolist()] for _ in range(60)]
        for name, lean in {"base": [1] * 5, "grpo": [4, 1, 1, 1, 1], "tandem": [2, 1, 1, 1, 1]}.items()
    }

    def gap(problems):
        base, grpo, tandem = (np.bincount(np.ravel([arm[p] for p in problems])) for arm in texts.values())
        return divergence(base, tandem) - divergence(base, grpo)

    value, spread = gap(range(60)), 1.96 * np.std([gap(draws.integers(60, size=60)) for _ in range(1000)])
    found = drift_of(tmp_path, texts)["tandem_minus_grpo"]
    assert found["value"] == pytest.approx(value)
    assert found["interval"] == pytest.approx([value - spread, value + spread], abs=spread / 10)
    assert "no noise floor" in capsys.readouterr().out


def test_a_result_of_the_earlier_method_is_measured_again_and_kept(tmp_path):
    texts = {"base": sampled(0, problems=2), "grpo": sampled(1, problems=2)}
    now = drift_of(tmp_path, texts)
    earlier = {key: value for key, value in now.items() if key not in ("method", "tokens_compared")}
    (tmp_path / "drift.json").write_text(json.dumps(earlier))
    assert drift_of(tmp_path, texts) == now | {"earlier": earlier}


def test_drift_equals_the_definition(tmp_path):
    texts = {"base": [1, 1, 2, 2], "grpo": [1, 1, 1, 3], "tandem": [1, 1, 2, 2]}
    flags = []
    for name, token_ids in texts.items():
        flags += [
            f"--{name}",
            str(make_result(tmp_path / name / "solo.json", "solo", {"a": [[True]] * 3}, token_ids=token_ids)),
        ]
    main(["eval", "drift", *flags, "--out", str(tmp_path / "drift.json")])
    drift = json.loads((tmp_path / "drift.json").read_text())
    expected = (
        0.5 * math.log(0.5 / 0.625) + 0.5 * math.log(2) + 0.75 * math.log(0.75 / 0.625) + 0.25 * math.log(2)
    ) / 2
    grpo = drift["jensen_shannon"]["grpo"]
    assert grpo["total"] == pytest.approx(expected) == sum(grpo["by_base_frequency"].values())
    assert grpo["by_base_frequency"]["0 to 1e-05"] == pytest.approx(0.25 * math.log(2) / 2)
    assert drift["jensen_shannon"]["tandem"]["total"] == 0
    assert (drift["most_moved"]["reversed_share"], drift["most_moved"]["rank_correlation"]) == (1, pytest.approx(-1))
    make_result(tmp_path / "grpo/solo.json", "solo", {"a": [[True]] * 3}, problems_sha256="other")
    with pytest.raises(SystemExit, match="problems_sha256"):
        main(["eval", "drift", *flags, "--out", str(tmp_path / "again.json")])
