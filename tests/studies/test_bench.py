"""The benchmarks' own arithmetic."""

from collections import Counter
from dataclasses import replace

import pytest
from safetensors.torch import load_file, save_file

from benchmarks import card
from benchmarks.rollout import work_per_token
from benchmarks.summary import interleaved, write_summary
from tandem_rlvr.core.files import read_json
from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.models.tiny import tiny_model
from tests.support.commands import BIN, succeed


def test_the_order_reverses_each_round():
    assert list(interleaved("ab", 3)) == [(0, "a"), (0, "b"), (1, "b"), (1, "a"), (2, "a"), (2, "b")]


def test_a_ratio_is_the_median_of_each_rounds_own_and_not_a_ratio_of_medians(tmp_path):
    write_summary(tmp_path / "out.json", {"ours": [2, 9, 4], "base": [1, 3, 8]}, {"ratio": ("ours", "base")}, {})
    summary = read_json(tmp_path / "out.json")
    assert (summary["ratios"], summary["ratio_ranges"]) == ({"ratio": 2}, {"ratio": [0.5, 3]})
    assert summary["median_seconds"] == {"ours": 4, "base": 3}


def test_cases_that_sample_unequal_amounts_are_compared_for_each_token(tmp_path):
    seconds, tokens = {"ours": [6], "base": [2]}, {"ours": [200], "base": [100]}
    write_summary(tmp_path / "out.json", seconds, {"ratio": ("ours", "base")}, {}, per=tokens)
    assert read_json(tmp_path / "out.json")["ratios"]["ratio"] == pytest.approx(1.5)


def test_work_is_for_each_output_token_and_without_the_prompts():
    written = [Rollout([0] * 11, 0, [0] * 4, [1, 1, 0, 0])] * 2
    counts, solo = Counter(body_rows=2 * (10 + 2 + 10 + 4), attended=122, passes=8, head_rows=8), Counter(attended=100)
    assert work_per_token(counts, written, solo) == {
        "attended_vs_solo": 1.22,
        "forwarded_per_token": 1.5,
        "decode_passes_per_token": 1,
        "head_rows_per_token": 1,
        "tokens_per_turn": 2,
    }
    compiled = work_per_token(Counter(passes=8, head_rows=8), written, solo)
    assert compiled["attended_vs_solo"] is compiled["forwarded_per_token"] is None


def test_every_step_of_the_gpu_benchmark_scores_a_row_for_each_rollout():
    bodies = card.Bodies(replace(card.SHAPE, layers=1, width=64, mlp_width=64, vocabulary=50), context=4, device="cpu")
    for step in bodies.steps().values():
        logits = step()
        parts = logits if isinstance(logits, tuple) else [logits]
        assert sum(part.numel() for part in parts) == card.ROLLOUTS * 50 and all(p.isfinite().all() for p in parts)


@pytest.mark.full
def test_the_rollout_benchmark_keeps_its_long_texts_cached_in_every_round(tmp_path):
    endless = tiny_model(tmp_path / "endless", seed=1)
    weights = load_file(file := tmp_path / "endless/model.safetensors")
    weights["lm_head.weight"][endless.tokenizer.eos_token_id] = 0
    save_file(weights, file, {"format": "pt"})
    sizes = ["--rollouts", 4, "--tokens", 64, "--repeats", 2, "--unequal", endless.name, endless.name]
    succeed(BIN / "tandem", "bench", "rollout", "--model", endless.name, *sizes, "--out", tmp_path / "out.json")
    found = read_json(tmp_path / "out.json")
    assert {"word_greedy", "paragraph_greedy", "word_long_context", "word_3000_vs_300"} <= found["ratios"].keys()
    assert {"host_work_vs_solo", "solo_on_pair_vs_solo"} <= found["ratios"].keys()
    assert {"four_turns_vs_one", "word_unequal_greedy"} <= found["ratios"].keys()
    assert {len(rounds) for rounds in found["seconds"].values()} == {2}
    assert found["seconds"]["paragraph"] == found["seconds"]["paragraph_paired"]
    assert all(1 <= found["work"][case]["attended_vs_solo"] <= 1.1 for case in ("word", "paragraph"))


@pytest.mark.full
def test_every_case_of_the_step_benchmark_runs_on_the_same_prompts(tmp_path):
    model = tiny_model(tmp_path / "model", seed=1, further_words=["<|im_end|>"])  # verl's agent loop looks that up
    command = ["bench", "step", "--recipes", "tandem_grpo", "--repeats", 1, "--out", tmp_path / "out.json"]
    succeed(BIN / "tandem", *command, BASE_MODEL=model.name, MAX_RESPONSE=4, WANDB_MODE="disabled")
    found = read_json(tmp_path / "out.json")
    assert {"step_vs_control", "word_step_vs_control", "step_vs_stock"} <= found["ratios"].keys()
    assert found["tokens"]["stock"] == pytest.approx(found["tokens"]["control"], rel=0.1)
