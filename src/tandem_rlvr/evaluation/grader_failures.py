"""Refusing a result on which the grader failed so often that it says more about the grader than about the model."""

from collections.abc import Mapping
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.training.progress.health import FEWEST_GRADER_FAILURES

MOST_FAILURES = 0.05  # as a share of the answers, which is training's default too


def failures_in(header: Mapping[str, Any]) -> int:
    return header.get("grader_timeouts", 0) + header.get("grader_errors", 0)


def require_few_failures(header: Mapping[str, Any]) -> None:
    """Raise TandemError if the grader failed on too many answers. A result of chains counts its own `attempts`."""
    failed, answers = failures_in(header), header.get("attempts") or header["n_problems"] * header["n"]
    most = read_variable("MAX_GRADER_FAILURES", MOST_FAILURES)
    if failed >= FEWEST_GRADER_FAILURES and failed > most * answers:
        raise TandemError(
            f"The grader timed out or failed on {failed} of {answers} answers, which would all count as wrong. Check "
            f"the golds with `tandem data convert`, or raise MAX_GRADER_FAILURES from {most:g}. The samples are kept, "
            "and a rerun grades those again."
        )
