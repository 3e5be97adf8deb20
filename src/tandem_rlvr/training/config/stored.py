"""The settings that a run has stored, and those of them that it keeps when it resumes."""

from typing import Any

from tandem_rlvr.core.variables import ACTOR, MODEL, ROLLOUT
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.training.config.trees import flattened

# These leave the update as it is, so a run that ran out of memory may change them. Otherwise it keeps its own.
MEMORY_FOR_TIME = (f"{ACTOR}.ppo_max_token_len_per_gpu", f"{MODEL}.enable_gradient_checkpointing")


def settings_in(description: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of a run.json by dotted key."""
    return dict(flattened(description["settings"]))


def defaults_to_keep(run: RunFolder, profile: str) -> dict[str, Any]:
    """Return the settings that a run which has begun keeps, unless the user names others."""
    if not run.has_begun():
        return {}
    description = run.description()
    used, keys = settings_in(description), ["tandem.keep_overlap", *MEMORY_FOR_TIME]
    if profile == "cpu" and used[f"{ROLLOUT}.dtype"] in (
        "bfloat16",
        "float32",
    ):  # The default depends on the processor.
        keys.append(f"{ROLLOUT}.dtype")
    return {key: used[key] for key in keys} | description["kept_defaults"]
