"""The summary of its settings that a launch prints."""

from tandem_rlvr.core.settings import Files, Settings, TeamSettings
from tandem_rlvr.rewards.reward import CORRECTNESS
from tandem_rlvr.training.launch import data
from tandem_rlvr.training.launch.preflight import Plan


def banner(plan: Plan) -> str:
    settings = plan.settings
    actor, rollout, team = settings.actor, settings.rollout, settings.team
    trainer, validation = settings.trainer, settings.validation_sampling

    def files(value: Files | None, purpose: str) -> str:
        names, problems = ", ".join(data.entries(value or [])), plan.data.problems[purpose] if plan.data else []
        answers = f", {sum(each.can_be_graded for each in problems):,} with an answer" * bool(
            settings.tandem.label_free
        )
        return f"{names} ({len(problems):,} problems{answers})" if problems else names

    def how_often(steps: int) -> str:
        return f"every {steps}" if steps > 0 else "never"

    is_open = plan.is_waiting_for_rows and "trainer.total_epochs" in plan.draft.chosen
    by_steps, by_epochs = f"{trainer.total_training_steps} steps", f"{trainer.total_epochs} epochs"
    length = (
        by_epochs + f", or {by_steps}" * ("trainer.total_training_steps" in plan.draft.chosen) if is_open else by_steps
    )
    most_rows = settings.tandem.mini_batch_rows
    mini_batch = f"about {most_rows} rows or fewer" if most_rows else f"{actor.ppo_mini_batch_size} problems"
    is_verified = plan.reward.choice == CORRECTNESS
    gpus = "CPU" if settings.device == "cpu" else f"{settings.gpus_needed} GPU(s)"
    attention = settings.model.override_config["attn_implementation"]
    validated_by = plan.recipe.evaluations_for(settings)[0].name.replace("solo", "alone")
    rows = {
        "arm": f"{settings.tandem.arm}, seed {settings.tandem.seed}",
        "recipe": plan.recipe.file and plan.recipe.file["path"],
        "profile": f"{settings.tandem.profile}: {gpus}, {settings.trainers} trainer(s), {rollout.dtype}, "
        f"{attention} attention",
        "cluster": settings.cluster_address and f"Ray at {settings.cluster_address}, {trainer.nnodes} node(s)",
        plan.recipe.senior_role if settings.roles else "senior": settings.model.path,
        "junior": _juniors(team) if team else not settings.roles and "none: the model writes alone",
        # The space keeps a role that is named like another line from replacing it.
        **{f"{name} ": f"{role.model} ({_state_of_role(plan, name)})" for name, role in settings.roles.items()},
        "task": settings.tandem.task,
        "environment": plan.environment
        and f"{settings.tandem.environment}, for up to {plan.environment.max_turns} turns"
        + "".join(f"; tool {tool.name}" for tool in plan.environment.tools),
        "teacher": settings.distills
        and f"the starting weights, over the student's top {settings.tandem.distill_top_k} tokens, "
        f"with weight {settings.tandem.distill_weight:g}",
        "schedule": team and plan.recipe.takes_turns and team.schedule,
        "engine": team and f"{team.engine} ({plan.engine_reason}), {'eager' if rollout.enforce_eager else 'compiled'}",
        "reward": "the recipe's own; answers reach only diagnostics and validation, and the last save is taken"
        if settings.tandem.label_free
        else (
            "the environment's"
            if is_verified and plan.environment and not plan.environment.tools
            else "correctness"
            if is_verified and (plan.recipe.build_rows or (plan.data and plan.data.tasks != {"math"}))
            else str(plan.reward.choice)
        )
        + (f" ({plan.reward.weights})" if plan.reward.weights else "")
        + (f"; in validation {plan.validation_reward.choice}" if settings.tandem.val_reward else ""),
        "sandbox": ", ".join(plan.isolation.get("sandbox", ())),
        "options": ", ".join(_options(settings)),
        "train on": files(settings.data.train_files, "train"),
        "validate on": files(settings.data.val_files, "validation"),
        "test on": plan.data
        and "test" in plan.data.problems
        and files(settings.tandem.test_files or "held out", "test"),
        "each step": f"{settings.data.train_batch_size} problems x {rollout.n} rollouts of up to "
        f"{settings.data.max_response_length} tokens, temperature {rollout.temperature}",
        "update": f"{settings.algorithm.adv_estimator}, mini-batches of {mini_batch}, learning rate {actor.optim.lr:g}",
        "length": f"{length}; saves {how_often(trainer.save_freq)}, validates "
        f"{how_often(trainer.test_freq)} ({validated_by}, {rollout.val_kwargs.n} samples, temperature "
        f"{validation.temperature})",
        "time": plan.duration,
        "run folder": trainer.default_local_dir,
    }
    return "\n".join(f"  {name.strip():<12} {value}" for name, value in rows.items() if value)


def _state_of_role(plan: Plan, name: str) -> str:
    settings = plan.settings
    if name not in settings.further_trained:
        return "frozen, online" if name in settings.served_roles else "frozen"
    own, steps = settings.of_role(name), plan.recipe.steps_of(name, settings.trainer.total_training_steps, settings)
    return (
        f"trained in {steps} of the steps, at {own.actor.optim.lr:g}; reads up to {own.data.max_prompt_length} tokens "
        f"and writes {own.data.max_response_length}"
    )


def _juniors(team: TeamSettings) -> str:
    refreshed = team.refresh_every and f"takes the senior's weights every {team.refresh_every} step(s)"
    return f"{', '.join(team.juniors.values())} ({refreshed or 'frozen'}{'; a rollout draws one' if team.pool else ''})"


def _options(settings: Settings) -> list[str]:
    actor, filtering = settings.actor, settings.algorithm.filter_groups
    rank, shards = settings.model.lora_rank, settings.rollout.tensor_model_parallel_size
    options = [
        *(f"{name} {value}" for name, value in settings.recipe.items() if value is not None),
        actor.use_kl_loss and f"KL term {actor.kl_loss_coef} ({actor.kl_loss_type})",
        settings.junior_weight and f"junior tokens weigh {settings.junior_weight}",
        filtering.enable and f"dynamic sampling of up to {filtering.max_num_gen_batches} batches",
        settings.tandem.examples and f"{settings.tandem.examples} worked example(s) before each problem",
        settings.tandem.export_dtype != "float32" and f"weights saved in {settings.tandem.export_dtype}",
        settings.tandem.thinking and "thinking",
        rank and f"LoRA of rank {rank}",
        shards > 1 and f"tensor parallel {shards}",
        settings.shares_gpus and "frozen engines share the trainers' GPUs",
        settings.junior_engines > 1 and f"{settings.junior_engines} juniors",
    ]
    return [option for option in options if option]
