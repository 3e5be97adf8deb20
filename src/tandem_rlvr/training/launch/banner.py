"""What a launch shows of its settings."""

from tandem_rlvr.core.settings import Files, Settings, Team
from tandem_rlvr.tasks.rewards import CORRECTNESS
from tandem_rlvr.training.launch import data
from tandem_rlvr.training.launch.preflight import Plan


def banner(plan: Plan) -> str:
    settings = plan.settings
    actor, rollout, team = settings.actor, settings.rollout, settings.team
    trainer, validation = settings.trainer, settings.validation_sampling

    def files(value: Files | None, purpose: str) -> str:
        names, problems = ", ".join(data.entries(value or [])), plan.data.problems[purpose] if plan.data else []
        answers = f", {sum(bool(each.answer) for each in problems):,} with an answer" * bool(settings.tandem.label_free)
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
    cards = "CPU" if settings.device == "cpu" else f"{settings.cards_needed} GPU(s)"
    attention = settings.model.override_config["attn_implementation"]
    rows = {
        "arm": f"{settings.tandem.arm}, seed {settings.tandem.seed}",
        "recipe": plan.recipe.file and plan.recipe.file["path"],
        "profile": f"{settings.tandem.profile}: {cards}, {settings.trainers} trainer(s), {rollout.dtype}, "
        f"{attention} attention",
        "cluster": settings.cluster_address and f"Ray at {settings.cluster_address}, {trainer.nnodes} node(s)",
        plan.recipe.trained_role if settings.helpers else "senior": settings.model.path,
        "junior": _juniors(team) if team else not settings.helpers and "none: the model writes alone",
        **{role.partition("_")[0]: f"{name} ({_state_of_helper(plan)})" for role, name in settings.helpers.items()},
        "teacher": settings.distills
        and f"the starting weights, over the student's top {settings.tandem.distill_top_k} tokens, "
        f"with weight {settings.tandem.distill_weight:g}",
        "schedule": team and team.schedule,
        "engine": team and f"{team.engine} ({plan.engine_reason}), {'eager' if rollout.enforce_eager else 'compiled'}",
        "reward": "the recipe's own; answers reach only diagnostics and validation, and the last save is taken"
        if settings.tandem.label_free
        else "whether the verdict is true"
        if settings.tandem.generator
        else ("correctness" if is_verified and plan.data and plan.data.tasks != {"math"} else str(plan.reward.choice))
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
        f"{how_often(trainer.test_freq)} (alone, {rollout.val_kwargs.n} samples, temperature {validation.temperature})",
        "time": plan.duration,
        "run folder": trainer.default_local_dir,
    }
    return "\n".join(f"  {name:<12} {value}" for name, value in rows.items() if value)


def _state_of_helper(plan: Plan) -> str:
    if not plan.settings.tandem.trains_verifier:
        return f"frozen{', online' * bool(plan.settings.tandem.online)}"
    own, total = plan.settings.of_verifier(), plan.settings.trainer.total_training_steps
    return (
        f"trained in {plan.recipe.verifier_steps(total, plan.settings)} of the steps, at {own.actor.optim.lr:g}; reads "
        f"up to {own.data.max_prompt_length} tokens and writes {own.data.max_response_length}"
    )


def _juniors(team: Team) -> str:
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
        settings.junior_engines > 1 and f"{settings.junior_engines} juniors",
    ]
    return [option for option in options if option]
