"""Made-up results of 12 arms x 3 seeds, on three benchmarks and with two juniors, and their runs' metrics."""

import json
import tarfile
from contextlib import redirect_stdout
from io import StringIO
from types import SimpleNamespace

import numpy as np

from tandem_rlvr.cli import main
from tandem_rlvr.core.files import sha256_of, write_json, write_jsonl
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.runs import results
from tests.support.results import make_result

BENCHMARKS = ["aime", "\u0430\u043b\u0433\u0435\u0431\u0440\u0430", "\u0444\u0438\u0437\u0438\u043a\u0430"]
JUNIORS = {"": "org/small", ".other-0123abcd": "org/other"}
TEXT, PROBLEMS = "So\n\\boxed{1}", 8
ARMS = ["grpo", "grpo_again", *(f"tandem_word_with_a_long_name_lr{n}" for n in range(10))]


def make_large_study(folder):
    with tarfile.open(CHECKOUT / "tests/fixtures/format_1.tar.xz") as archive:
        description = json.load(archive.extractfile(next(n for n in archive.getnames() if n.endswith("run.json"))))
    for number, arm in enumerate(ARMS):
        for seed in (1, 2, 3):
            draws, name = np.random.default_rng([max(number, 1), seed]), f"{arm}_seed_{seed}"  # the first two tie
            origin = _run(folder / "runs" / name, description, number, seed, draws)
            _results(folder / "results" / name, 0.2 + 0.05 * max(number, 1), origin, draws)
    out = {"--out": folder / "report.html", "--tables": folder / "tables", "--figures": folder / "figures"}
    with redirect_stdout(StringIO()) as printed:
        main(["report", str(folder / "results"), *(f"{flag}={path}" for flag, path in out.items())])
    return SimpleNamespace(folder=folder, page=out["--out"], printed=printed.getvalue())


def _run(path, description, number, seed, draws):
    settings = description["settings"]
    settings["tandem"] |= {"seed": seed, "arm": "tandem_grpo" if number else "vanilla_grpo"}
    settings["data"]["seed"], settings["actor_rollout_ref"]["actor"]["optim"]["lr"] = seed, 1e-6 * (number + 1)
    write_json(path / "run.json", description)
    rewards = np.linspace(0.2, 0.3 + 0.04 * max(number, 1), 300) + draws.normal(0, 0.02, 300)
    rows = [
        {"step": step, "critic/score/mean": reward, "tandem/truncated_frac": 0, "rollout_corr/k3_kl": 1e-5 * reward}
        | {"timing_s/step": 100 + step}
        for step, reward in enumerate(rewards.tolist(), 1)
    ]
    write_jsonl(path / "metrics.jsonl", rows)
    return {"run": str(path), "step": 300, "step_metrics_sha256": sha256_of(rows[-1])}


def _results(folder, skill, origin, draws):
    def verdicts():
        return {name: (draws.random((PROBLEMS, 4)) < skill).tolist() for name in BENCHMARKS}

    solo = results.read_header(make_result(folder / "solo.json", "solo", verdicts(), TEXT, origin=origin))
    for suffix, junior in JUNIORS.items():
        make_result(folder / f"handoff{suffix}.json", "handoff", verdicts(), TEXT, origin=origin, junior=junior)
        settings = solo["settings"] | {"junior": junior, "samples_sha256": solo["samples_sha256"]}
        header = {"phase": "legibility", "junior": junior, "n_scored": 3 * PROBLEMS, "n_dropped": 0}
        scored = [
            {"idx": idx, "sample_idx": 0, "benchmark": BENCHMARKS[idx // PROBLEMS]}
            | {"token_ce": [0.1, 9, 15] if suffix else [0.1, 7.5, 1.0], "ce": 2 - skill + draws.normal(0, 0.1)}
            for idx in range(3 * PROBLEMS)
        ]
        header |= {"settings": settings, "provenance": origin}
        results.write_result(folder / f"legibility{suffix}.json", header, "per_sample", scored)
