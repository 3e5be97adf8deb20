"""Whether a launch continues the run that its folder holds."""

import os
from pathlib import Path
from typing import Any

from tandem_rlvr.errors import TandemError, note
from tandem_rlvr.grading.grader import grader_identity
from tandem_rlvr.problems import arithmetic
from tandem_rlvr.problems.reader import READER_RULE, read_problems
from tandem_rlvr.runs import RunFolder
from tandem_rlvr.training import data, variables
from tandem_rlvr.training.settings import Config, Settings, flattened
from tandem_rlvr.training.variables import ACTOR, REWARD, ROLLOUT, TEAM

# These leave the update as it is, so a run that ran out of memory may change them. Otherwise it keeps its own.
MEMORY_FOR_TIME = (f"{ACTOR}.ppo_max_token_len_per_gpu", "actor_rollout_ref.model.enable_gradient_checkpointing")
# A run may go on for longer, in another place, or with other logging and saving. Any other change is another run.
MAY_CHANGE = (
    "trainer.total_training_steps",
    "trainer.total_epochs",
    "trainer.default_local_dir",
    "trainer.experiment_name",
    "trainer.project_name",
    "trainer.logger",
    "trainer.save_freq",
    "trainer.test_freq",
    "trainer.max_actor_ckpt_to_keep",
    "algorithm.filter_groups.max_num_gen_batches",
    f"{ROLLOUT}.gpu_memory_utilization",
    f"{ROLLOUT}.trace.",
    f"{ROLLOUT}.prometheus.",
    f"{TEAM}.validate",
    f"{TEAM}.junior_replicas",
    f"{TEAM}.max_steps_without_junior",
    "tandem.drop_odd_rows",  # the problems themselves are compared
    "tandem.export_dtype",
    "tandem.check_fit",
    "tandem.max_grader_failure_share",
    "ray_kwargs.",
    *MEMORY_FOR_TIME,
    *(f"actor_rollout_ref.{part}.log_prob_max_token_len_per_gpu" for part in ("ref", "rollout")),  # copies of the first
    *(f"{ACTOR}.fsdp_config.{part}_offload" for part in ("param", "optimizer")),
)
BY_CONTENT = ("actor_rollout_ref.model.path", f"{TEAM}.junior", "data.train_files", "data.val_files")
EDITION = "tandem.arithmetic_edition"
# What a run did whose description is older than the setting.
ABSENT_MEANS = {
    f"{TEAM}.junior_token_weight": 0,
    EDITION: arithmetic.UNSTATED_EDITION,
    "tandem.examples": 0,
    "tandem.most_held_out": 1000,
}
# Defaults of the cpu profile that differ by processor or by release. A run that started under one keeps it.
OTHER_CPU_DEFAULTS: dict[str, tuple[Any, ...]] = {
    f"{ROLLOUT}.dtype": ("bfloat16", "float32"),
    f"{ACTOR}.optim.lr": (1e-5,),
    "tandem.most_held_out": (1000,),
}


def has_begun(run: RunFolder) -> bool:
    return run.description_file.exists() and bool(run.steps_done() or run.metrics())


def defaults_to_keep(settings: Settings) -> dict[str, Any]:
    run = RunFolder(Path(settings.config.trainer.default_local_dir))
    if not has_begun(run):
        return {}
    used = ABSENT_MEANS | dict(flattened(run.description()["settings"]))
    others = OTHER_CPU_DEFAULTS if settings.config.tandem.profile == "cpu" else {}
    kept = {key: used[key] for key in (EDITION, *MEMORY_FOR_TIME)}
    return kept | {key: used[key] for key, values in others.items() if used.get(key) in values}


def models_begun_with(config: Config) -> dict[str, dict[str, str]]:
    """Each role's name and revision, so that a run keeps its weights wherever a branch or a pin has moved."""
    run = RunFolder(Path(config.trainer.default_local_dir))
    return run.description()["models"] if has_begun(run) else {}


def problems_begun_with(settings: Settings) -> data.RunData | None:
    """The run's own copies, if it began under an earlier rule of the reader and its files have not changed since."""
    run, now = RunFolder(Path(settings.config.trainer.default_local_dir)), settings.config.data
    if not has_begun(run) or not run.problems_file("train").exists():
        return None
    description = run.description()
    rule, before = description.get("reader", 1), description["settings"]["data"]
    val_files = now.val_files if "data.val_files" in settings.chosen else before["val_files"]
    names = data.entries(now.train_files) + data.entries(val_files)
    if rule == READER_RULE or names != data.entries(before["train_files"]) + data.entries(before["val_files"]):
        return None
    written = run.problems_file("train").stat().st_mtime
    if arithmetic.NAME in names or any(os.path.exists(name) and os.path.getctime(name) >= written for name in names):
        return None
    note(f"this run began under an earlier rule of the reader, and keeps the problems in {run.path / 'data'}.")
    now.val_files = val_files
    problems = {name: read_problems(str(run.problems_file(name))) for name in description["data"]}
    return data.RunData(problems, description.get("examples", []), rule)


def earlier_graders(run: RunFolder) -> list[dict[str, Any]]:
    """Each grader that the run has had before the present one, with the last step that it graded."""
    if not has_begun(run):
        return []
    description, step = run.description(), run.steps_done()
    earlier = description.get("earlier_graders", [])
    if not step or description["grader"] == grader_identity():
        return earlier
    note(f"steps up to {step} were graded by {description['grader']}, and later ones will be by {grader_identity()}.")
    return [*earlier, description["grader"] | {"until_step": step}]


def require_same_run(run: RunFolder, description: dict[str, Any]) -> None:
    if not has_begun(run):
        return
    earlier = run.description()
    reward_is_hashed = bool(earlier.get("reward_sha256") and description["reward_sha256"])
    before, now = (_identity(each, reward_is_hashed) for each in (earlier, description))
    changes = [
        f"  {variables.label(key)}: was {before.get(key)}, now {now.get(key)}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key)
    ]
    if changes:
        remedy = "Set another EXP_NAME."
        if earlier["data"] != description["data"]:
            remedy += f" The problems that it began with are in {run.path / 'data'}, for TRAIN_FILES and VAL_FILES."
        raise TandemError("\n".join([f"{run.path} holds a run with other settings:", *changes, remedy]))


def _identity(description: dict[str, Any], reward_is_hashed: bool) -> dict[str, Any]:
    fixed = flattened(description["settings"])
    return (
        ABSENT_MEANS
        | {key: value for key, value in fixed if not key.startswith(MAY_CHANGE) and key not in BY_CONTENT}
        | {f"the {role}'s weights": model["revision"] for role, model in description["models"].items()}
        | {f"the {name} problems": found["sha256"][:16] for name, found in description["data"].items()}
        | ({f"{REWARD}.path": f"a file with hash {description['reward_sha256'][:16]}"} if reward_is_hashed else {})
    )
