"""Print docs/VARIABLES.md, from the variables' declarations and the profiles' resolved settings.

Run it after a change to either: python docs/generate_variables.py > docs/VARIABLES.md
"""

import json
import os
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

from tandem_rlvr.core.registry import registry
from tandem_rlvr.core.variables import VARIABLES, Variable
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.stack import hardware
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.config.trees import flattened

OPENING = """<!-- generate_variables.py writes this page. -->
# Variables

Set a variable before a command, or in `train/env.sh` to keep it. An empty variable counts as unset.

```bash
SEED=1 TOTAL_STEPS=100 EXP_NAME=seed_1 bash train/tandem_grpo.sh
N=32 MODEL=checkpoints/seed_1 bash eval/run_all.sh
```

The defaults below are tandem's on two GPUs, with those on a CPU in brackets where they differ. A few CPU defaults
adapt to the data, and `--dry-run` shows what a run will take. Other recipes change some defaults, and add
[variables for their roles](EXTENDING.md#roles), such as `VERIFIER_LR`. `tandem train NAME --help` lists those.
"""
# The defaults of these depend on the machine or on other settings, as their meanings say.
NOT_FIXED = (
    "POLICY_MODEL",
    "JUNIOR_MODEL",
    "SELECTION",
    "TOTAL_EPOCHS",
    "EXP_NAME",
    "CKPT_DIR",
    "ENFORCE_EAGER",
    "KL_COEF",
)


def defaults_of(profile: str) -> dict[str, Any]:
    others = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    hardware.assume_gpus([hardware.assumed_gpu(80)] * 2 if profile != "cpu" else [])
    with patch.dict(os.environ, others | {"PROFILE": profile}, clear=True):
        return dict(flattened(Draft(find_recipe(registry().HEADLINE), []).settings().as_tree()))


def shown(value: Any) -> str:
    if value is None:
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def default_cell(variable: Variable, on_gpus: dict[str, Any], on_cpu: dict[str, Any]) -> str:
    if not variable.settings or variable.name in NOT_FIXED:
        return ""
    usual, small = (shown(each.get(variable.settings[0])) for each in (on_gpus, on_cpu))
    return usual if small in (usual, "") else f"{usual} ({small})"


def lines() -> Iterator[str]:
    on_gpus, on_cpu = defaults_of("two-gpu"), defaults_of("cpu")
    sections: dict[str, list[Variable]] = {"Training": [], "Evaluation": [], "Both": []}
    for each in VARIABLES.values():
        is_of_training, is_of_evaluation = "train" in each.commands, "eval all" in each.commands
        title = "Both" if is_of_training and is_of_evaluation else "Training" if is_of_training else "Evaluation"
        sections[title].append(each)
    yield OPENING.rstrip()
    for title, variables in sections.items():
        has_defaults = title != "Evaluation"  # Those are in the meanings.
        yield f"\n## {title}\n\n| Variable | Meaning |{' Default |' * has_defaults}\n|---|---|{'---|' * has_defaults}"
        for each in variables:
            meaning = each.meaning if each.meaning.startswith("cpu") else each.meaning[0].upper() + each.meaning[1:]
            default = f" {default_cell(each, on_gpus, on_cpu)} |" if has_defaults else ""
            yield f"| `{each.name}` | {meaning} |{default}"


if __name__ == "__main__":
    print("\n".join(lines()))
