"""Rewards, with the signature of verl's `reward.custom_reward_function`."""

from typing import Any

from tandem_rlvr.grading.grader import grade


def math_reward(data_source: str, solution_str: str, ground_truth: str, extra_info: Any = None) -> dict[str, float]:
    verdict = grade(solution_str, ground_truth)
    return {
        "score": float(verdict.correct),
        "acc": float(verdict.correct),
        "answer_present": float(verdict.status != "no_answer"),
        "grader_timeout": float(verdict.status == "timeout"),
        "grader_error": float(verdict.status == "error"),
    }
