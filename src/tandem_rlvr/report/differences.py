"""How the settings of runs differ."""

from collections.abc import Sequence
from typing import Any

from tandem_rlvr.core.variables import label
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.training.config import stored
from tandem_rlvr.training.config.identity import identity


def differences(runs: Sequence[RunFolder]) -> dict[str, list[str]]:
    """Return each setting, model, problem set or package in which the runs differ, with its value in each run."""
    found = list(map(_facts, runs))
    keys = sorted({key for facts in found for key in facts}, key=lambda key: (label(key) == key, label(key)))
    return {
        label(key): ["-" if facts.get(key) is None else _shown(facts[key]) for facts in found]
        for key in keys
        if any(facts.get(key) != found[0].get(key) for facts in found) and not key.endswith("experiment_name")
    }


def _shown(value: Any) -> str:
    """Return a setting as text. A float loses the last digits that arithmetic leaves, as in 4.9999999999999996e-06."""
    return str(float(f"{value:.15g}") if isinstance(value, float) else value)


def _facts(run: RunFolder) -> dict[str, Any]:
    description = run.description()
    facts = stored.settings_in(description) | identity(description, description)
    if not description["settings"]["tandem"]["team"]:
        facts = {key: value for key, value in facts.items() if not key.startswith("tandem.team")}
    facts |= {f"the version of {name}": version for name, version in description["versions"].items()}
    return {key: value for key, value in facts.items() if key != "trainer.default_local_dir"} | {
        "the grader": description["grader"]
    }
