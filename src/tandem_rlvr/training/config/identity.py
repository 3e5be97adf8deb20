"""Deciding whether two descriptions are of the same run, or of two seeds of one arm."""

from typing import Any

from tandem_rlvr.core.files import sha256_of
from tandem_rlvr.core.variables import ACTOR, REWARD, ROLLOUT, TEAM
from tandem_rlvr.models.model import CONFIGS
from tandem_rlvr.runs.folder import models_of
from tandem_rlvr.training.config import stored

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
    "trainer.val_before_train",
    "trainer.validation_data_dir",
    "trainer.rollout_data_dir",
    "trainer.log_val_generations",
    "trainer.max_actor_ckpt_to_keep",
    "algorithm.filter_groups.max_num_gen_batches",
    f"{ROLLOUT}.gpu_memory_utilization",
    f"{ROLLOUT}.trace.",
    f"{ROLLOUT}.prometheus.",
    f"{TEAM}.validate",
    f"{TEAM}.junior_replicas",
    f"{TEAM}.max_steps_without_junior",
    "tandem.drop_odd_rows",  # the problems themselves are compared
    "tandem.keep_overlap",  # likewise
    "tandem.most_held_out",  # likewise
    "tandem.export_dtype",
    "tandem.check_fit",
    "tandem.share_gpus",
    "tandem.max_grader_failure_share",
    "tandem.max_troubled_steps",
    "tandem.max_sampler_gap",
    "tandem.only_task",
    "tandem.environment_timeout",
    "tandem.check_environment_seed",
    "tandem.accept_changed_recipe",
    "ray_kwargs.",
    *stored.MEMORY_FOR_TIME,
    *(f"actor_rollout_ref.{part}.log_prob_max_token_len_per_gpu" for part in ("ref", "rollout")),  # copies of the first
    *(f"{ACTOR}.fsdp_config.{part}_offload" for part in ("param", "optimizer")),
)
BY_CONTENT = (
    "actor_rollout_ref.model.path",
    f"{TEAM}.junior",
    f"{TEAM}.pool",
    "data.train_files",
    "data.val_files",
    "tandem.test_files",
    "tandem.task",
    "tandem.environment",
)
THE_RECIPE = "the recipe"
OF_FILES = ("config.json and generation_config.json", " imports")  # how the keys end that not every run has recorded


def identity(description: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """Return what must not change when a run resumes. A hash counts only if the `other` description has it too."""
    by_content = {*BY_CONTENT, *(f"roles.{name}.model" for name in description["role_models"])}
    found = {
        key: value
        for key, value in stored.settings_in(description).items()
        if not key.startswith(MAY_CHANGE) and key not in by_content and value != {}
    }
    found |= {f"the {role}'s weights": model["revision"] for role, model in models_of(description).items()}
    theirs = models_of(other)
    for role, model in models_of(description).items():
        if CONFIGS in model and CONFIGS in theirs.get(role, ()):
            found[f"the {role}'s config.json and generation_config.json"] = model[CONFIGS][:16]
    if "imports_sha256" in description and "imports_sha256" in other:
        imported = description["imports_sha256"].items()
        found |= {f"the modules that the {what} imports": digest[:16] for what, digest in imported}
    for name, problems in description["data"].items():
        found[f"the {name} problems"] = problems["sha256"][:16]
        if "columns_sha256" in problems and "columns_sha256" in other["data"].get(name, ()):
            found[f"the other columns of the {name} problems"] = problems["columns_sha256"][:16]
    for key, name in ((f"{REWARD}.path", "reward_sha256"), ("tandem.val_reward.path", "val_reward_sha256")):
        if description.get(name) and other.get(name):
            found[key] = f"a file with hash {description[name][:16]}"
    if task := description["task"]:
        found["the task"] = f"{task['name']}, in a file with hash {task['sha256'][:16]}"
    if environment := description.get("environment"):
        found["the environment"] = environment["name"]
        if "sha256" in environment and "sha256" in (other.get("environment") or ()):  # A dry run may miss a server.
            found["the hash of the environment's file, or of its server's answers"] = environment["sha256"][:16]
    if file := description["recipe"]:
        found[THE_RECIPE] = f"a file with hash {file['sha256'][:16]}"
    if found.get(f"{TEAM}.schedule.sha256"):
        found[f"{TEAM}.schedule.name"] = found[f"{TEAM}.schedule.name"].rpartition(":")[2]
    return found


def arm_hashes(description: dict[str, Any]) -> dict[str, str | None]:
    """Return two hashes of what the seeds of an arm share. The second is None if the run did not record those files."""
    seed, steps = description["settings"]["tandem"]["seed"], description["settings"]["trainer"]["total_training_steps"]
    found = {key: value for key, value in identity(description, description).items() if value is not None}
    shared = {key: value for key, value in found.items() if not (key.endswith(".seed") and value == seed)}
    of_files = {key: shared.pop(key) for key in list(shared) if key.endswith(OF_FILES)}
    return {
        "arm_sha256": sha256_of(shared | {"trainer.total_training_steps": steps}),
        "arm_files_sha256": sha256_of(of_files) if "imports_sha256" in description else None,
    }
