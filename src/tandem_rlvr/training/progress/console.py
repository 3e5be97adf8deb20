"""What the terminal shows of a run."""

import math
import shlex
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from tandem_rlvr.core.locations import command
from tandem_rlvr.runs.folder import AGREEMENT, SCORE_PREFIX, RunFolder, validation_score
from tandem_rlvr.training.progress import health


def step_lines(
    row: Mapping[str, Any],
    total_steps: int,
    seconds_left: float,
    has_junior: bool,
    own: Mapping[str, str] | None = None,
    role: str | None = None,
) -> str:
    """Return a step's lines. `own` has the recipe's metrics to show, by label. `role` learnt, if several can."""
    shown = {label: row[key] for label, key in (own or {}).items() if key in row}
    kl = row.get("rollout_corr/k3_kl")
    cells = [
        f"step {row['step']:>{len(str(total_steps))}}/{total_steps}",
        role and f"{role:<9}",
        f"reward {row['critic/score/mean']:.2f}",
        "reward_parts/think" in row and f"right {row['reward_parts/correct']:.2f}",
        *(f"{label} {value:{_digits(value)}}" for label, value in shown.items()),
        "training/filter_groups/evicted_samples" in row and f"sampled {row['tandem/sampled_groups']:.0f}",
        f"mixed {row['tandem/mixed_group_frac']:4.0%}",
        has_junior and f"senior {row['actor/tandem_senior_token_frac']:3.0%}",
        has_junior and f"handoffs {row['tandem/handoffs_per_rollout']:.1f}",
        "environment/turns_per_rollout" in row and f"turns {row['environment/turns_per_rollout']:.1f}",
        f"cut {row['tandem/truncated_frac']:3.0%}",
        f"entropy {row['actor/entropy']:.3f}",
        kl is not None and f"kl {max(kl, 0):.0e}",  # rounding can take it just below 0
        f"grad {row['actor/grad_norm']:<5.2g}",
        f"{row['timing_s/step']:.0f}s",
        f"left {timedelta(seconds=round(seconds_left))}",
    ]
    lines = ["  ".join(cell for cell in cells if cell)]
    if validation_score(dict(row)) or AGREEMENT in row:
        lines.append(validation_line(row))
    if not math.isfinite(row["actor/grad_norm"]):
        lines.append("  warning: a float16 gradient overflowed, so its update was skipped")
    if has_junior and row["actor/tandem_senior_token_frac"] == 1:
        lines.append("  warning: the junior wrote nothing, so this step was plain GRPO")
    if cut := row.get("environment/cut_observations"):
        lines.append(f"  warning: {cut} observation(s) were over MAX_OBSERVATION, and were cut")
    if empty := row.get("tandem/empty_batches"):
        lines.append(f"  warning: {empty} batch(es) left nothing to train on, and further problems were drawn")
    if overlong := row["tandem/overlong_prompts"]:
        limit = "their role's MAX_PROMPT" if role else "MAX_PROMPT"
        lines.append(f"  warning: {overlong} prompt(s) of the recipe were over {limit}, and got no response")
    if untaught := row.get("tandem/overlong_teacher_prompts"):
        lines.append(f"  warning: {untaught} row(s) had no teacher, whose prompt was over tandem.max_teacher_prompt")
    if failures := sum(
        row.get(f"{p}/grader_{kind}", 0) for p in ("tandem", "val-aux", "val-team") for kind in ("timeouts", "errors")
    ):
        lines.append(f"  warning: the grader timed out or failed on {failures} answer(s), which scored 0")
    return "\n".join(lines)


def _digits(value: float) -> str:
    return "d" if isinstance(value, int) else ".2g" if 0 < abs(value) < 0.01 else ".2f"


def validation_line(row: Mapping[str, Any]) -> str:
    def scores(prefix: str) -> str:
        return "  ".join(f"pass@{key.removeprefix(prefix)} {row[key]:.3f}" for key in row if key.startswith(prefix))

    team = scores(SCORE_PREFIX.replace("val-core", "val-team"))
    agreement = f"agreement {row[AGREEMENT]:.3f} where there is no answer" if AGREEMENT in row else ""
    return f"  validation: {'; '.join(filter(None, [scores(SCORE_PREFIX), agreement]))}" + (
        f"; as a team: {team}" if team else ""
    )


def results(run: RunFolder) -> str:
    lines = [f"Results are in {run.path} (metrics.jsonl, rollouts/, hf/, train.log)"]
    lines += [f"warning: {sign}" for sign in health.signs_of_collapse(run.metrics(), run.further_trained()).values()]
    best = run.best()
    if best is None:
        return "\n".join([*lines, "No step was both saved and validated, so none is named the best."])
    doubts = [f"warning: {doubt}" for doubt in run.doubts_about_best()]
    if not run.has_weights(best["step"]):
        return "\n".join(lines + doubts)
    score = "the last" if best["value"] is None else f"{best['metric'].rpartition('/')[2]} {best['value']:.3f}"
    lines += [f"Best checkpoint: {run.weights(best['step'])} ({score})", *doubts]
    lines += [f"Its {role}: {run.weights(best['step'], role)}" for role in run.further_trained()]
    evaluate = command("bash eval/run_all.sh", "eval all")
    lacks_answers = any(AGREEMENT in row and not validation_score(row) for row in run.metrics())
    answered = "BENCHMARKS=NAME_OR_FILE " if lacks_answers else ""
    return "\n".join([*lines, f"Evaluate it: {answered}MODEL={shlex.quote(str(run.path))} {evaluate}"])
