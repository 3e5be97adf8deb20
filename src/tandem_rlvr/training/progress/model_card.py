"""The README.md of a checkpoint. It is meant to be published, so it names files and folders without their paths."""

import re
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from tandem_rlvr.core.files import replacing
from tandem_rlvr.core.settings import Files, Settings
from tandem_rlvr.runs.folder import SCORE_PREFIX, RunFolder


def write(run: RunFolder, settings: Settings, step: int, folder: Path, role: str | None = None) -> None:
    """Write the model card of a checkpoint. `role` names a further trained role, and None is the first."""
    description = run.description()
    senior = description["role_models"][role] if role else description["models"]["senior"]
    metadata = ModelCardData(
        base_model=senior["name"] if _is_on_hub(senior) else None,  # the Hub refuses any other
        library_name="transformers",
        pipeline_tag="text-generation",
        tags=["tandem-rlvr", "grpo"],
    )
    rows = "".join(f"| {name} | {_escaped(value)} |\n" for name, value in _facts(run, settings, step).items() if value)
    method = "It wrote alone."
    if description["takes_turns"]:
        method = "It took turns with a junior, as in Tandem RLVR (arXiv:2606.28166)."
    if settings.roles:
        method = f"It had the role {_escaped(role or description['senior_role'])} in the recipe that the table names."
    if role:
        method += (
            f" The validation is that of the {_escaped(description['senior_role'])}, which was trained in turns "
            "with it."
        )
    if settings.of_role(role).tandem.chat_template:
        method += " Its chat template is the one that it was trained with, and not the base model's."
    rewards = "without labels" if settings.tandem.label_free else "with verifiable rewards"
    with replacing(folder / "README.md") as temporary:
        temporary.write_text(
            f"---\n{metadata.to_yaml()}\n---\n\n# {_escaped(run.path.name)}, step {step}\n\n"
            f"Trained by reinforcement learning {rewards}, using tandem-rlvr. {method} "
            f"The base model's licence applies.\n\n| | |\n|---|---|\n{rows}",
            encoding="utf-8",
        )


def _facts(run: RunFolder, settings: Settings, step: int) -> dict[str, Any]:
    description, team, data = run.description(), settings.team, settings.data
    models = {role: _named(model) for role, model in description["models"].items()}
    row = next((row for row in run.metrics() if row["step"] == step), {})
    scores = [f"pass@{key.removeprefix(SCORE_PREFIX)} {row[key]:.3f}" for key in row if key.startswith(SCORE_PREFIX)]

    def problems(files: Files | None, purpose: str) -> str:
        names = files.split(",") if isinstance(files, str) else files or ()
        found = description["data"][purpose]
        return f"{', '.join(Path(name).name for name in names)}: {found['problems']:,}, sha256 {found['sha256']}"

    def hashed(name: str, digest: str | None) -> str:
        return f"{name}, sha256 {digest}" if digest else name

    return {
        "Recipe": hashed(settings.tandem.arm, (description["recipe"] or {}).get("sha256")),
        "Step": f"{step} of {settings.trainer.total_training_steps}, seed {settings.tandem.seed}",
        "Started from": models.pop("senior"),
        "Junior": "; ".join(models.values()),
        **{role.replace("_", " ").capitalize(): _named(each) for role, each in description["role_models"].items()},
        "Junior refreshed": team and team.refresh_every and f"every {team.refresh_every} step(s)",
        "Schedule": team and description["takes_turns"] and hashed(str(team.schedule), team.schedule.sha256),
        "Recipe's settings": ", ".join(f"{key} {value}" for key, value in settings.recipe.items() if value is not None),
        "Reward": not settings.tandem.label_free
        and hashed(Path(str(settings.reward.custom_reward_function)).name, description["reward_sha256"]),
        "Training problems": problems(data.train_files, "train"),
        "Validation problems": problems(data.val_files, "validation"),
        "Validation": ", ".join(scores),
        "Prompts": f"{settings.tandem.examples} worked example(s)" + ", thinking on" * settings.tandem.thinking,
        "Each step": f"{data.train_batch_size} problems x {settings.rollout.n} rollouts of up to "
        f"{data.max_response_length} tokens, temperature {settings.rollout.temperature}",
        "Update": f"{settings.algorithm.adv_estimator}, learning rate {settings.actor.optim.lr:g}",
        "LoRA": settings.model.lora_rank and f"rank {settings.model.lora_rank}, merged",
        "Grader": ", ".join(f"{name} {value}" for name, value in description["grader"].items()),
        "Software": ", ".join(f"{name} {version}" for name, version in description["versions"].items()),
        "Commit": description.get("commit"),
    }


def _is_on_hub(model: dict[str, str]) -> bool:
    return not model["revision"].startswith("sha256:")


def _named(model: dict[str, str]) -> str:
    return f"{model['name'] if _is_on_hub(model) else Path(model['name']).name}, {model['revision']}"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))
