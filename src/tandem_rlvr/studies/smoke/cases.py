"""The cases of each stage. Each runs as a program of its own, so that a crash or a hang costs only that case."""

import asyncio
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.registry import registry

STAGES = ("engines", "run", "recipes", "size")
PASSED, FAILED = "ok  ", "FAILED: "  # how the lines of a case's outcome begin
OUTCOME_FILE = "outcome.txt"
RUNNER = "VLLM_USE_V2_MODEL_RUNNER"


@dataclass(frozen=True)
class Case:
    stage: str
    name: str
    subject: str = ""  # the engine, the miniature's arm, or the recipe
    variables: Mapping[str, str] = field(default_factory=dict)
    needs_gpu: bool = False


CASES = (
    Case("engines", "paired_eager", "paired", {"ENFORCE_EAGER": "true"}),
    Case("engines", "paired_compiled", "paired", {"ENFORCE_EAGER": "false"}),
    *(
        Case("engines", f"{engine}_runner_v{version}", engine, {RUNNER: str(version - 1)}, needs_gpu=version == 2)
        for engine in ("relay", "scoring")
        for version in (1, 2)
    ),
    Case("engines", "paired_unequal", "unequal"),
    Case("engines", "families", "families"),
    Case("run", registry().HEADLINE, "tandem"),
    Case("run", registry().CONTROL, "grpo"),
    *(
        Case("recipes", recipe, recipe)
        for recipe in registry().BUILT_IN
        if recipe not in (registry().HEADLINE, registry().CONTROL)
    ),
    Case("size", "tandem_and_control"),
)


def main(name: str, folder: Path) -> None:
    """Run one case in its folder. Its outcome goes to a file there, line by line, apart from all other output."""
    from tandem_rlvr.studies.smoke import engines, families, full_size, other_recipes, whole_run

    (case,) = (each for each in CASES if each.name == name)
    with (folder / OUTCOME_FILE).open("w", buffering=1) as outcome:

        def passed(what: str) -> None:
            print(PASSED + what, file=outcome)

        try:
            if case.subject == "scoring":
                asyncio.run(engines.check_scoring(folder, passed))
            elif case.subject == "unequal":
                asyncio.run(families.check_unequal_pairs(folder, passed))
            elif case.subject == "families":
                asyncio.run(families.check_families(folder, passed))
            elif case.stage == "engines":
                asyncio.run(engines.check_team(case.subject, folder, passed))
            elif case.stage == "run":
                whole_run.check_whole_run(case.subject, folder, passed)
            elif case.stage == "recipes":
                other_recipes.check_recipe(case.subject, folder, passed)
            else:
                full_size.check_full_size(folder, passed)
        except Exception as error:
            traceback.print_exc()
            print(FAILED + (str(error) if isinstance(error, TandemError) else repr(error)[:1000]), file=outcome)
            sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
