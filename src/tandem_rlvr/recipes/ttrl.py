"""TTRL (Zuo et al., arXiv 2504.16084), as CoVerRL's authors run it for their baseline. It needs no answers.

    label     the commonest answer among ROLLOUT_N solutions
    reward    1 for a boxed answer, and 1 if that agrees with the label
    update    GRPO on the first half of the solutions, with a KL term

With JUNIOR_MODEL a team writes each solution, and the senior's tokens alone train: tandem without labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from pydantic import BaseModel, Field

from tandem_rlvr import (
    Cast,
    Evaluation,
    Frozen,
    Problem,
    Response,
    Row,
    Settings,
    StepSummary,
    TandemError,
    Trained,
    Vote,
    grade,
)
from tandem_rlvr.recipes import miniature

roles = {"policy": Trained(), "junior": Frozen(optional=True)}
EVERYWHERE = {
    "tandem.label_free": True,
    "tandem.only_task": "math",
    "actor_rollout_ref.rollout.temperature": 1.0,
    "actor_rollout_ref.actor.use_kl_loss": True,
    "actor_rollout_ref.actor.kl_loss_coef": 0.001,
    "actor_rollout_ref.actor.kl_loss_type": "low_var_kl",
}
PAPERS_MODEL = "Qwen/Qwen3-1.7B-Base"
ON_GPUS = {
    "actor_rollout_ref.model.path": PAPERS_MODEL,
    "data.train_files": "math_train",
    "data.train_batch_size": 64,
    "data.max_prompt_length": 8192,
    "data.max_response_length": 2048,
    "tandem.mini_batch_rows": 256,
    "actor_rollout_ref.rollout.n": 64,
    "actor_rollout_ref.actor.ppo_max_token_len_per_gpu": None,  # room for the longest row
    "actor_rollout_ref.actor.optim.lr": 5e-7,
    "actor_rollout_ref.actor.optim.lr_warmup_steps_ratio": 0.03,
    "trainer.total_training_steps": 234,
}
SHOWN = {"majority": "majority_ratio", "label right": "label_accuracy", "reward right": "solve/reward_accuracy"}


class Options(BaseModel):
    trained_solutions: int | None = Field(None, description="the first so many solutions train; null for half of them")


def defaults(device: str, asked: Mapping[str, Any]) -> dict[str, Any]:
    if device == "gpu":
        # Without thinking, the template of the paper's model adds an empty thought.
        thinks = asked.get("actor_rollout_ref.model.path", PAPERS_MODEL) == PAPERS_MODEL
        return EVERYWHERE | ON_GPUS | {"tandem.thinking": thinks}
    small = miniature.defaults(asked)
    return EVERYWHERE | (small and small | {"actor_rollout_ref.rollout.n": 32})


def evaluations(settings: Settings) -> list[Evaluation | str]:
    """Return TTRL's evaluations: alone, with the junior if the run had one, and by CoVerRL's protocol."""
    from tandem_rlvr.recipes.coverrl.dialogue import PROTOCOL, OneChat
    from tandem_rlvr.recipes.refining.evaluation import Refine

    refine = Refine(protocol=replace(PROTOCOL, dialogue=OneChat.of(settings.recipe)))
    general = ["solo", "handoff", "legibility", "takeover"] if settings.team else ["solo"]
    return [*general] if settings.tandem.environment else [*general, refine]


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    solutions = await cast.write(*cast.roles)
    return await solution_rows(solutions, await Vote.among(solutions), cast.settings)


async def solution_rows(solutions: Sequence[Response], vote: Vote, settings: Settings) -> list[Row]:
    trained = _trained_solutions(settings)
    return await answer_rows(solutions[:trained], vote, "solve") + await answer_rows(solutions[trained:], vote, None)


async def answer_rows(responses: Sequence[Response], vote: Vote, group: str | None) -> list[Row]:
    await vote.agreements(responses)
    judged = [(each, each.agreement) for each in responses if each.agreement]
    return [row(each, group, vote, found.status != "no_answer", found.correct) for each, found in judged]


def row(response: Response, group: str | None, vote: Vote, in_form: bool, accurate: bool, **notes: Any) -> Row:
    notes |= {"label": vote.label, "majority_ratio": vote.ratio}
    return Row(response, in_form + accurate, group, notes=notes, parts={"format": in_form, "accuracy": accurate})


def _trained_solutions(settings: Settings) -> int:
    asked = settings.recipe["trained_solutions"]
    return settings.rollout.n // 2 if asked is None else asked


def check(settings: Settings) -> None:
    trained, n = _trained_solutions(settings), settings.rollout.n
    if not 2 <= trained <= n:
        raise TandemError(
            f"Of ROLLOUT_N={n} solutions {trained} would be trained on, and a group needs from 2 to all of them. "
            "Raise ROLLOUT_N, or set recipe.trained_solutions."
        )


def metrics(rows: Sequence[Row]) -> StepSummary:
    return StepSummary(figures(rows), SHOWN, fault=fault_of(rows))


def fault_of(rows: Sequence[Row]) -> str | None:
    if rows and not any(each.notes["label"] for each in rows):
        cut = fmean(each.response.finish_reason == "length" for each in rows)
        return f"No solution has a boxed answer to vote on; {cut:.0%} reached MAX_RESPONSE. Try a stronger model."
    return None


def figures(rows: Sequence[Row]) -> dict[str, float]:
    """Return figures over all problems, and by role over the rows that are trained on. Only these use the answers."""
    voted = {(each.response.problem.id, each.notes["label"]): each for each in rows}
    is_right = {
        (name, label): label is not None and grade(rf"\boxed{{{label} }}", each.response.problem).correct
        for (name, label), each in voted.items()
        if each.response.problem.answer
    }
    found = _about_labels([each for each in rows if each.response.role == "solve"], is_right)
    for role in dict.fromkeys(each.response.role for each in rows):
        trained = [each for each in rows if each.group and each.response.role == role]
        own = _about_labels(trained, is_right) | {"rows": len(trained)}
        own |= means(
            format_rate=[each.parts["format"] for each in trained],
            reward_accuracy=[
                each.parts["accuracy"] == _deserved(each) for each in trained if each.response.problem.answer
            ],
        )
        found |= {f"{role}/{name}": value for name, value in own.items()}
    return found


def _about_labels(rows: Sequence[Row], is_right: Mapping[tuple[str, str | None], bool]) -> dict[str, float]:
    votes = [
        (each.notes["majority_ratio"], is_right.get((each.response.problem.id, each.notes["label"]))) for each in rows
    ]
    return means(
        majority_ratio=[ratio for ratio, _ in votes],
        label_accuracy=[right for _, right in votes if right is not None],
        majority_ratio_when_right=[ratio for ratio, right in votes if right],
        majority_ratio_when_wrong=[ratio for ratio, right in votes if right is False],
    )


def _deserved(row: Row) -> bool:
    """Return the accuracy that the row would have had under the true answer."""
    verified = row.response.parent if row.response.role == "verify" else None
    truth = (verified or row.response).grade
    assert truth
    return row.notes["accepts"] == truth.correct if verified else truth.correct


def means(**values: Sequence[float]) -> dict[str, float]:
    return {name: fmean(some) for name, some in values.items() if some}
