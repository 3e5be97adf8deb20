"""How many rollouts a run samples for each mixed group that it trains on, with and without the curriculum.

The runs are of plain GRPO on the miniature. They count rollouts and time nothing, so a busy machine does no harm.
"""

import tempfile
from pathlib import Path
from statistics import median

from benchmarks.summary import interleaved
from tandem_rlvr.core.files import write_json
from tandem_rlvr.evaluation.printing import print_table
from tandem_rlvr.recipes import CONTROL, miniature
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.studies.smoke.front_door import FrontDoor

BATCH, GROUP = 16, 8
SETTINGS = {"TRAIN_BATCH": BATCH, "ROLLOUT_N": GROUP, "LR": 1e-4, "MAX_PROMPT": 96, "MAX_RESPONSE": 32}
SETTINGS |= {"SAVE_FREQ": 0, "TEST_FREQ": 0, "OMP_NUM_THREADS": 1}
DYNAMIC = {"DYNAMIC_SAMPLING": 1, "MAX_GEN_BATCHES": 50}
CASES = {"dynamic": DYNAMIC, "curriculum": {"CURRICULUM": 1}, "both": DYNAMIC | {"CURRICULUM": 1}}


def rollouts_per_mixed_group(run: RunFolder) -> float:
    rows = run.training_metrics()
    sampled = sum(GROUP * row["tandem/sampled_groups"] for row in rows)
    return sampled / sum(BATCH * row["tandem/mixed_group_frac"] for row in rows)


def bench_curriculum(problems: int, steps: int, repeats: int, out: Path) -> None:
    miniature.build(miniature.SOLVER)
    inputs = {"BASE_MODEL": miniature.SOLVER, "TRAIN_FILES": "train.parquet", "VAL_FILES": "validation.parquet"}
    shared = SETTINGS | {name: miniature.folder() / file for name, file in inputs.items()} | {"TOTAL_STEPS": steps}
    counts: dict[str, list[float]] = {case: [] for case in CASES}
    for seed, case in interleaved(list(CASES), repeats):
        with tempfile.TemporaryDirectory(prefix="tandem-bench-") as folder:
            door = FrontDoor(Path(folder))
            door.train(CONTROL, shared | CASES[case] | {"SEED": seed}, f"data.train_max_samples={problems}")
            counts[case].append(rollouts_per_mixed_group(door.run_of(CONTROL)))
    rounds = {
        f"{case}_vs_dynamic": [ours / theirs for ours, theirs in zip(counts[case], counts["dynamic"], strict=True)]
        for case in ("curriculum", "both")
    }
    ratios = {name: median(values) for name, values in rounds.items()}
    write_json(out, {"ratios": ratios, "rollouts_per_mixed_group": counts, "problems": problems, "steps": steps})
    print_table(
        [[name, f"{median(r):.2f}", f"({min(r):.2f} to {max(r):.2f})"] for name, r in (counts | rounds).items()]
    )
    print(f"Wrote {out}")
