"""What the terminal shows of a run."""

import math
import shlex
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from tandem_rlvr.locations import command
from tandem_rlvr.runs import SCORE_PREFIX, RunFolder, validation_score
from tandem_rlvr.training import data, health, rewards, settings
from tandem_rlvr.training.settings import Config

HEALTHY_KL = 0.05  # bf16 rounding alone gives about a hundredth of this


def banner(config: Config, engine_reason: str, counts: Mapping[str, int] | None = None) -> str:
    actor, rollout, team = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout, config.tandem.team
    trainer, validation = config.trainer, settings.validation_sampling(config)
    reward = config.reward.custom_reward_function

    def files(value: Any, purpose: str) -> str:
        return ", ".join(data.entries(value)) + (f" ({counts[purpose]:,} problems)" if counts else "")

    def how_often(steps: int) -> str:
        return f"every {steps}" if steps > 0 else "never"

    cards = "CPU" if settings.device(config) == "cpu" else f"{settings.cards_needed(config)} GPU(s)"
    attention = config.actor_rollout_ref.model.override_config.attn_implementation
    rows = {
        "arm": f"{config.tandem.arm}, seed {config.tandem.seed}",
        "profile": f"{config.tandem.profile}: {cards}, {settings.trainers(config)} trainer(s), {rollout.dtype}, "
        f"{attention} attention",
        "cluster": settings.cluster_address(config)
        and f"Ray at {settings.cluster_address(config)}, {trainer.nnodes} node(s)",
        "senior": config.actor_rollout_ref.model.path,
        "junior": f"{team.junior} (frozen)" if team else "none: the model writes alone",
        "schedule": team and settings.schedule(config),
        "engine": team and f"{team.engine} ({engine_reason}), {'eager' if rollout.enforce_eager else 'compiled'}",
        "reward": rewards.described(reward.path, reward.name),
        "options": ", ".join(_options(config)),
        "train on": files(config.data.train_files, "train"),
        "validate on": files(config.data.val_files, "validation"),
        "each step": f"{config.data.train_batch_size} problems x {rollout.n} rollouts of up to "
        f"{config.data.max_response_length} tokens, temperature {rollout.temperature}",
        "update": f"{config.algorithm.adv_estimator}, mini-batches of {actor.ppo_mini_batch_size} problems, "
        f"learning rate {actor.optim.lr:g}",
        "length": f"{trainer.total_training_steps} steps; saves {how_often(trainer.save_freq)}, validates "
        f"{how_often(trainer.test_freq)} (alone, {rollout.val_kwargs.n} samples, temperature {validation.temperature})",
        "run folder": trainer.default_local_dir,
    }
    return "\n".join(f"  {name:<12} {value}" for name, value in rows.items() if value)


def _options(config: Config) -> list[str]:
    actor, filtering = config.actor_rollout_ref.actor, config.algorithm.filter_groups
    rank, shards = config.actor_rollout_ref.model.lora_rank, config.actor_rollout_ref.rollout.tensor_model_parallel_size
    options = [
        actor.use_kl_loss and f"KL term {actor.kl_loss_coef} ({actor.kl_loss_type})",
        settings.junior_weight(config) and f"junior tokens weigh {settings.junior_weight(config)}",
        filtering.enable and f"dynamic sampling of up to {filtering.max_num_gen_batches} batches",
        config.tandem.examples and f"{config.tandem.examples} worked example(s) before each problem",
        config.tandem.export_dtype != "float32" and f"weights saved in {config.tandem.export_dtype}",
        rank and f"LoRA of rank {rank}",
        shards > 1 and f"tensor parallel {shards}",
        settings.junior_engines(config) > 1 and f"{settings.junior_engines(config)} juniors",
    ]
    return [option for option in options if option]


def step_lines(row: Mapping[str, Any], total_steps: int, seconds_left: float, has_junior: bool) -> str:
    kl = row.get("rollout_corr/k3_kl")
    cells = [
        f"step {row['step']:>{len(str(total_steps))}}/{total_steps}",
        f"reward {row['critic/score/mean']:.2f}",
        "training/filter_groups/evicted_samples" in row and f"sampled {row['tandem/sampled_groups']:.0f}",
        f"mixed {row['tandem/mixed_group_frac']:4.0%}",
        has_junior and f"senior {row['actor/tandem_senior_token_frac']:3.0%}",
        has_junior and f"handoffs {row['tandem/handoffs_per_rollout']:.1f}",
        f"cut {row['tandem/truncated_frac']:3.0%}",
        f"entropy {row['actor/entropy']:.3f}",
        kl is not None and f"kl {max(kl, 0):.0e}",  # rounding can take it just below 0
        f"grad {row['actor/grad_norm']:<5.2g}",
        f"{row['timing_s/step']:.0f}s",
        f"left {timedelta(seconds=round(seconds_left))}",
    ]
    lines = ["  ".join(cell for cell in cells if cell)]
    if validation_score(dict(row)):
        lines.append(validation_line(row))
    if kl is not None and kl > HEALTHY_KL:
        lines.append("  warning: the sampler and the trainer disagree on the senior's probabilities (kl)")
    if not math.isfinite(row["actor/grad_norm"]):
        lines.append("  warning: a float16 gradient overflowed, so its update was skipped")
    if has_junior and row["actor/tandem_senior_token_frac"] == 1:
        lines.append("  warning: the junior wrote nothing, so this step was plain GRPO")
    if failures := sum(
        row.get(f"{p}/grader_{kind}", 0) for p in ("tandem", "val-aux", "val-team") for kind in ("timeouts", "errors")
    ):
        lines.append(f"  warning: the grader timed out or failed on {failures} answer(s), which scored 0")
    return "\n".join(lines)


def validation_line(row: Mapping[str, Any]) -> str:
    def scores(prefix: str) -> str:
        return "  ".join(f"pass@{key.removeprefix(prefix)} {row[key]:.3f}" for key in row if key.startswith(prefix))

    team = scores(SCORE_PREFIX.replace("val-core", "val-team"))
    return f"  validation: {scores(SCORE_PREFIX)}" + (f"; as a team: {team}" if team else "")


def results(run: RunFolder) -> str:
    lines = [f"Results are in {run.path} (metrics.jsonl, rollouts/, hf/, train.log)"]
    lines += [f"warning: {sign}" for sign in health.signs_of_collapse(run.metrics()).values()]
    best = run.best()
    if best is None:
        return "\n".join([*lines, "No step was both saved and validated, so none is named the best."])
    doubts = [f"warning: {doubt}" for doubt in run.doubts_about_best()]
    if not run.has_weights(best["step"]):
        return "\n".join(lines + doubts)
    score = f"{best['metric'].rpartition('/')[2]} {best['value']:.3f}"
    lines += [f"Best checkpoint: {run.weights(best['step'])} ({score})", *doubts]
    evaluate = command("bash eval/run_all.sh", "eval all")
    return "\n".join([*lines, f"Evaluate it: MODEL={shlex.quote(str(run.path))} {evaluate}"])
