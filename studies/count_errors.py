"""Counts of whose errors the training of solo_cost.yaml met, as means over each arm's seeds.

Run it as `python studies/count_errors.py STUDY_FOLDER`. A wrong rollout's error is its first token that leaves the
right solutions. The error is *corrected* if the model trains on that token with a negative advantage.
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd
from simulated_junior import nearest_solution
from transformers import AutoTokenizer

import tandem_rlvr as tr


def of_rollout(rollout: Any, tokenizer: Any) -> dict[str, int]:
    trained = getattr(rollout, "seniors_places", rollout.senior_mask)
    question = tokenizer.decode(rollout.prompt_ids).rpartition("What is")[2]
    _, error = nearest_solution(tokenizer, question, rollout.token_ids)
    is_wrong = not rollout.reward and error < len(trained)
    is_own, is_penalised = is_wrong and bool(trained[error]), rollout.advantage < 0
    return {
        "trained tokens": sum(trained),
        "errors in trained places": is_own,
        "errors in other places": is_wrong and not is_own,
        "corrected errors": is_own and is_penalised,
        "penalised for another's error": is_penalised and not is_own,
    }


def of_run(run: Path) -> pd.Series:
    tokenizer = AutoTokenizer.from_pretrained(next(run.glob("hf/global_step_*")))
    rollouts = pd.concat(tr.read_rollouts(run, step) for step in tr.read_metrics(run).index if step)
    in_groups = rollouts[rollouts.group.notna()]  # which leaves out the drafts that a perfect junior corrected
    return pd.DataFrame(of_rollout(rollout, tokenizer) for rollout in in_groups.itertuples()).sum()


if __name__ == "__main__":
    runs = sorted(Path(sys.argv[1]).glob("runs/*_seed_*"))
    by_run = pd.DataFrame(map(of_run, runs), index=[run.name.partition("_seed_")[0] for run in runs])
    print(by_run.groupby(level=0).mean().round().astype(int).to_string())
