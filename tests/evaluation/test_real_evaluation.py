"""eval/run_all.sh and the scripts beside it, on real vLLM."""

import json
import sys
from statistics import fmean

import psutil
import pytest

from tandem_rlvr.core.writing.generation import EVALUATION_SAMPLING
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.models import oracle
from tests.support.commands import run, succeed, write_lines

pytestmark = pytest.mark.stack


def test_a_run_is_evaluated_at_its_best_step_with_its_junior_on_its_own_task(evaluated, trained, tiny):
    assert evaluated.solo["model"] == evaluated.handoff["senior"] == str(trained.run.weights(2))
    assert evaluated.handoff["junior"] == evaluated.legibility["junior"] == tiny[1].name
    assert evaluated.solo["sampling"] == vars(EVALUATION_SAMPLING) | {"max_tokens": 40}
    assert sorted(path.name for path in evaluated.folder.glob("*.json*")) == [
        "handoff.json",
        "legibility.json",
        "solo.json",
        "takeover.json",
    ]


def test_the_files_have_the_papers_keys_and_what_a_published_number_needs(evaluated):
    sampled = {
        "phase",
        "benchmarks",
        "limit",
        "n",
        "sampling",
        "metrics",
        "gens",
        "intervals",
        "rates",
        "grader_timeouts",
    }
    assert evaluated.solo.keys() >= sampled | {"model"}
    assert evaluated.handoff.keys() >= sampled | {
        "max_rounds",
        "unfinished_chains",
        "same_vocab",
        "layout",
        "share_of_solo",
    }
    assert evaluated.legibility.keys() >= {"solo_src", "n_scored", "n_dropped", "by_set", "by_benchmark", "macro_ce"}
    assert list(evaluated.solo["metrics"]["macro"]) == [f"pass@{2**power}" for power in range(8)]
    cut = fmean(ending == "length" for gen in evaluated.solo["gens"] for ending in gen["finish_reasons"])
    assert evaluated.solo["rates"]["macro"] == {"truncated": pytest.approx(cut), "no_answer": 1}
    for result in (evaluated.solo, evaluated.handoff, evaluated.legibility):
        assert result["settings"].keys() >= {"seed", "problems_sha256"} and result["provenance"]["versions"]["vllm"]


def test_a_killed_evaluation_resumes_without_redoing_or_doubling(evaluated):
    assert f"resuming with {len(evaluated.saved)} of 640" in evaluated.printed
    assert [len(gen["texts"]) for gen in evaluated.solo["gens"]] == [160] * 4
    assert all(
        evaluated.solo["gens"][s["idx"]]["token_ids"][s["sample_idx"]] == s["token_ids"] for s in evaluated.saved
    )
    assert [p for p in evaluated.orphans if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []


def test_no_two_samples_share_a_seed_and_the_shared_budget_holds(evaluated, tiny):
    seeds = [seed for result in (evaluated.solo, evaluated.handoff) for gen in result["gens"] for seed in gen["seeds"]]
    assert len(set(seeds)) == len(seeds) == 1280
    chains = [
        pair for gen in evaluated.handoff["gens"] for pair in zip(gen["token_ids"], gen["senior_masks"], strict=True)
    ]
    assert max(len(tokens) for tokens, mask in chains if 0 in mask) == 40 == max(len(tokens) for tokens, _ in chains)
    assert all(mask == oracle.authors(tokens, Schedule(), 0, tiny[0].tokenizer) for tokens, mask in chains)


def test_legibility_equals_a_transformers_computation(evaluated, tiny):
    junior, end, scored = oracle.load(tiny[1]), tiny[1].tokenizer.eos_token_id, evaluated.legibility["per_sample"]
    gaps = []
    for entry in scored[::8]:
        gen = evaluated.solo["gens"][entry["idx"]]
        tokens = [token for token in gen["token_ids"][entry["sample_idx"]] if token != end]
        surprise = -oracle.chosen(oracle.logits(junior, gen["prompt_ids"], tokens).log_softmax(-1), tokens)
        assert entry["n_tokens"] == len(tokens)
        gaps += [abs(entry["ce"] - float(surprise.mean()))] if len(tokens) >= 10 else []
    assert max(gaps) < 0.02
    assert evaluated.legibility["mean_ce"] == pytest.approx(fmean(entry["ce"] for entry in scored))
    assert len(scored) + evaluated.legibility["n_dropped"] == 640


def test_takeover_of_a_model_that_is_never_right_gives_only_the_junior_alone(evaluated):
    assert (evaluated.takeover["metrics"]["area"], evaluated.takeover["metrics"]["junior_alone"]) == (None, 0)
    assert "4 problem(s) without a right text" in evaluated.printed


def test_a_finished_result_is_reused_only_for_the_same_settings(evaluated):
    before = {path: path.stat().st_mtime_ns for path in evaluated.folder.glob("*.json")}
    assert succeed("bash", "eval/run_all.sh", **evaluated.settings).count("already there") == 4
    changed = run("bash", "eval/run_all.sh", **evaluated.settings | {"N": 2})
    assert changed.returncode and "other settings: n (160 against 2)" in changed.stderr
    assert before == {path: path.stat().st_mtime_ns for path in before}


def test_handoff_between_equal_greedy_models_equals_solo(tiny, tmp_path):
    """One problem, since in bf16 a change of batch can break a tie the other way."""
    problems = write_lines(tmp_path / "sums.jsonl", [{"problem": "31 + 4?", "answer": 35}])
    flags = ["--benchmarks", problems, "--n", 1, "--temperature", 0, "--max-tokens", 24]
    succeed(sys.executable, "eval/solo.py", "--model", tiny[0].name, "--out", tmp_path / "solo.json", *flags)
    flags += ["--senior", tiny[0].name, "--junior", tiny[0].name, "--schedule", "bernoulli"]
    succeed(sys.executable, "eval/handoff.py", "--out", tmp_path / "handoff.json", *flags)
    (alone,), (together,) = (
        json.loads((tmp_path / f"{name}.json").read_text())["gens"] for name in ("solo", "handoff")
    )
    assert together["token_ids"] == alone["token_ids"] and set(together["senior_masks"][0]) == {0, 1}
