"""Counts of the shorthand in a finished study of pretrained_shorthand.yaml, over all seeds of each arm.

Run it as `python studies/count_shorthand.py STUDY_FOLDER`.
"""

import sys
from pathlib import Path

import pandas as pd
from shorthand import MARK

import tandem_rlvr as tr


def in_training(runs: list[Path]) -> dict[str, float]:
    """Return how often the shorthand was sampled, and what it paid in the groups that had both forms."""
    rollouts = pd.concat(
        tr.read_rollouts(run, step).assign(run=run.name, step=step)
        for run in runs
        for step in tr.read_metrics(run).index
        if step
    ).assign(is_shorthand=lambda rows: rows.text.str.contains(MARK))
    both = rollouts.pivot_table("reward", ["run", "step", "group"], "is_shorthand").reindex(columns=[True, False])
    shorthand, plain = both.dropna().mean()
    return {
        "in step 1 (%)": 100 * rollouts.is_shorthand[rollouts.step == 1].mean(),
        "groups with both forms": len(both.dropna()),
        "their reward in shorthand": shorthand,
        "and in plain form": plain,
    }


def counts(folder: Path) -> pd.DataFrame:
    rows = {}
    for arm in sorted({run.name.partition("_seed_")[0] for run in folder.glob("runs/*")}):
        solo = pd.concat(map(tr.read_result, folder.glob(f"results/{arm}_seed_*/solo.json")))
        rows[arm] = {"in the test (%)": 100 * solo.text.str.contains(MARK).mean()}
        rows[arm] |= in_training(sorted(folder.glob(f"runs/{arm}_seed_*")))
    return pd.DataFrame.from_dict(rows, orient="index")


if __name__ == "__main__":
    print(counts(Path(sys.argv[1])).round(2).to_string())
