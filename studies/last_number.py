"""A judge for models that are too small to box their answers, which gsm8k_use.yaml takes as its VAL_REWARD."""

import re
from typing import Any

from tandem_rlvr import grade

NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")


def last_number(solution_str: str, ground_truth: str, **others: Any) -> float:
    """Grade the boxed answer, or without one the text's last number."""
    found, numbers = grade(solution_str, ground_truth), NUMBER.findall(solution_str)
    if found.status == "no_answer" and numbers:
        found = grade(rf"\boxed{{{numbers[-1]}}}", ground_truth)
    return float(found.correct)
