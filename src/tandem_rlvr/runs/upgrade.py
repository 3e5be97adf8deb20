"""Reading what earlier releases stored. This is the one file that knows an older format.

Each function takes what is on disk and returns it as today's code would have written it. Nothing is changed on disk,
until a run resumes and writes its run.json anew.

    format 1    from commit 60d489f to release a718832, which added keys
    format 2    a recipe's further roles are under `roles`, and its evaluations are no settings
"""

import re
from pathlib import Path
from typing import Any

FIRST_ARITHMETIC = "arithmetic_1"
# What a run did if its description is older than the setting.
ABSENT_MEANS = {"thinking": False, "examples": 0, "keep_overlap": True, "most_held_out": 1000}
ABSENT_IN_A_TEAM_MEANS = {"junior_token_weight": 0, "refresh_every": 0}

ABSENT_OPTIONS_MEAN: dict[str, dict[str, Any]] = {
    "coverrl": {"drop_share": 0.0},
    "stv": {"policy_weight": 1.0, "bin_column": None},
    "stv_label_free": {"policy_weight": 1.0},
    "vil": {"bin_column": None},
}
# Tango's verifier was not told this sentence, so its template takes it out of today's prompt.
FIRST_VERIFIER_TEMPLATE = (
    "{% for m in messages %}{{ m.content.replace("
    "'That last verdict covers the final answer, and is CORRECT only if that is right. ', '') }}{% endfor %}"
)
PLAIN_TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"


def description(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the content of a run.json of format 1, in place, and return it."""
    settings = stored["settings"]
    ours = settings["tandem"]
    for key, value in {"reader": 1, "examples": [], "compared_with": [], "earlier_graders": []}.items():
        stored.setdefault(key, value)
    for key in ("recipe", "reward_sha256", "val_reward_sha256", "task"):
        stored.setdefault(key, None)
    for section, implied in ((ours, ABSENT_MEANS), (ours.get("team") or {}, ABSENT_IN_A_TEAM_MEANS)):
        section |= {key: value for key, value in implied.items() if key not in section}
    settings.setdefault("recipe", {})
    stored["takes_turns"] = bool(ours.get("team"))
    stored["evaluated_as"] = _recipe_of_evaluations(ours)
    stored["kept_defaults"] = _defaults_that_have_changed(settings)
    _move_roles(stored)
    _state_what_was_implied(settings)
    _keep_the_recipe_as_it_was(stored)
    return stored


def _recipe_of_evaluations(ours: dict[str, Any]) -> str | None:
    """Return the built-in recipe whose evaluations match the two settings that said how a run of format 1 is
    evaluated.
    """
    writes_steps, protocol = ours.pop("writes_steps", None), ours.pop("refine_protocol", None)
    if writes_steps:
        return "tango"
    if protocol == "stv":
        return "stv" if ours.get("generator") else "vil"
    return "ttrl" if protocol else None


def _defaults_that_have_changed(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that the run took from defaults which are others now. It keeps them when it resumes."""
    ours, data = settings["tandem"], settings["data"]
    kept = {"tandem.most_held_out": ours["most_held_out"]}
    if ours["profile"] == "cpu" and settings["actor_rollout_ref"]["actor"]["optim"]["lr"] == 1e-5:
        kept["actor_rollout_ref.actor.optim.lr"] = 1e-5
    is_of_first_edition = ours.pop("arithmetic_edition", 1) == 1
    for files in ("train_files", "val_files"):
        if is_of_first_edition and data[files] in ("arithmetic", ["arithmetic"]):
            data[files] = kept[f"data.{files}"] = FIRST_ARITHMETIC
    return kept


def _move_roles(stored: dict[str, Any]) -> None:
    """Move the settings of the three further roles that format 1 knew by name from `tandem` to `roles`."""
    ours, models = stored["settings"]["tandem"], stored.pop("helpers", {})
    roles = {
        name: {"kind": "helper", "model": model}
        for name in ("generator", "verifier", "reference_writer")
        if (model := ours.pop(name, None))
    }
    of_second = {
        key: ours.pop(f"verifier_{key}", None) for key in ("lr", "max_prompt", "max_response", "chat_template")
    }
    trains_two = ours.pop("trains_verifier", None)
    if trains_two:
        roles["verifier"] |= {"kind": "trained", **of_second}
    if ours["arm"] == "stv" and "reference_writer" in roles:
        roles["reference"], models["reference"] = roles.pop("reference_writer"), models.pop("reference_writer")
    stored["settings"]["roles"], stored["role_models"] = roles, models
    stored["senior_role"] = "generator" if trains_two else "senior"


def _state_what_was_implied(settings: dict[str, Any]) -> None:
    """Spell out what the first release left implied: its built-in rewards, the trainer's precision, and a fused
    optimizer.
    """
    reward, models = settings["reward"]["custom_reward_function"], settings["actor_rollout_ref"]
    if reward["path"] == "pkg://tandem_rlvr.training.rewards":
        reward["path"] = "built-in"
    if models["rollout"]["dtype"] == "float32":
        for part in ("actor", "ref"):
            models[part]["fsdp_config"].setdefault("mixed_precision", {"param_dtype": "fp32"})
    optimizer = models["actor"]["optim"]
    own = optimizer["override_optimizer_config"] or {}
    is_adam = optimizer["optimizer_impl"] == "torch.optim" and optimizer["optimizer"] in ("AdamW", "Adam")
    if is_adam and not own.get("foreach"):
        optimizer["override_optimizer_config"] = {"fused": True, **own}


def _keep_the_recipe_as_it_was(stored: dict[str, Any]) -> None:
    """Have a run of a built-in recipe go on as it began, where that recipe now has other defaults or prompts."""
    settings, kept = stored["settings"], stored["kept_defaults"]
    arm = None if stored["recipe"] else settings["tandem"]["arm"]
    settings["recipe"] |= ABSENT_OPTIONS_MEAN.get(str(arm), {})
    if arm == "coverrl":
        kept["tandem.one_role_per_update"] = None
    if stored["evaluated_as"] != "tango":
        return
    kept["tandem.stop_at"] = None
    kept["actor_rollout_ref.model.path"] = settings["actor_rollout_ref"]["model"]["path"]
    kept["trainer.total_training_steps"] = settings["trainer"]["total_training_steps"]
    if verifier := settings["roles"].get("verifier"):
        if verifier["chat_template"] == PLAIN_TEMPLATE:
            verifier["chat_template"] = FIRST_VERIFIER_TEMPLATE
        kept |= {f"roles.verifier.{key}": verifier.get(key) for key in ("model", "chat_template", "stop_at")}


def record(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a line of a run's rollouts, in place, and return it."""
    absent: dict[str, Any] = {"role": "solve", "parent": None, "reward_parts": {}, "status": None}
    stored |= {key: value for key, value in absent.items() if key not in stored}
    if "step_ends" in stored and "step_spans" not in stored:
        stored["step_spans"] = [step.span() for step in re.finditer(r"<step>.*?</step>", stored["text"], re.DOTALL)]
    return stored


def result_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the settings of a result or of its journal, in place. The hash of the problems tells the tasks apart."""
    stored.pop("arithmetic_edition", None)
    return stored


def result_entry(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade an entry of a result's `gens`, in place. The first release kept only a problem's chat and its gold."""
    if "texts" in stored or "chains" in stored:
        stored.setdefault("problem", {})
    if "texts" in stored:
        stored.setdefault("seeds", [0] * len(stored["texts"]))
    return stored


def warm_up_request(stored: dict[str, Any], present: dict[str, Any]) -> dict[str, Any]:
    """Return what a warm-up was asked to do. What it did not record yet is taken to be as it is in `present`."""
    return {"configs_sha256": present["configs_sha256"], "gpus": stored.get("cards")} | stored


def is_unmarked_copy(path: Path) -> bool:
    """Say whether a parquet file is a run's own copy of its problems, which the first release did not mark as such."""
    is_in_a_run = path.parent.name == "data" and (path.parent.parent / "run.json").exists()
    return is_in_a_run and path.stem in ("train", "validation")
