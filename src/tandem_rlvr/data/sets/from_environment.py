"""The problems of an environment that makes its own. They are empty, and only give each game a number and a seed."""

from tandem_rlvr.core.problem import ENVIRONMENT_TASK, Problem

NAME = "environment"  # in TRAIN_FILES, VAL_FILES and BENCHMARKS
# The splits share no number, so an environment may also look its problems up by `problem.index`.
NUMBERS = {"test": range(256), "validation": range(256, 512), "train": range(512, 4608)}


def problems(purpose: str, most: int | None = None) -> list[Problem]:
    chat = [{"role": "user", "content": ""}]
    return [
        Problem(NAME, number, chat, None, "", f"number {number}", columns={"number": number}, task=ENVIRONMENT_TASK)
        for number in NUMBERS[purpose][:most]
    ]
