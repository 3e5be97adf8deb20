"""Rewards, with the signature of verl's `reward.custom_reward_function`, and the choice among them."""

import hashlib
import inspect
import runpy
from pathlib import Path
from typing import Any

from tandem_rlvr.errors import TandemError
from tandem_rlvr.grading.grader import grade
from tandem_rlvr.method.seeds import uniform

BUILT_IN = ("math", "random", "format")
MODULE = f"pkg://{__name__}"
ARGUMENTS = ("data_source", "solution_str", "ground_truth", "extra_info")


def math_reward(data_source: str, solution_str: str, ground_truth: str, extra_info: Any = None) -> dict[str, float]:
    verdict = grade(solution_str, ground_truth)
    return {
        "score": float(verdict.correct),
        "acc": float(verdict.correct),
        "answer_present": float(verdict.status != "no_answer"),
        "grader_timeout": float(verdict.status == "timeout"),
        "grader_error": float(verdict.status == "error"),
    }


def random_reward(data_source: str, solution_str: str, ground_truth: str, extra_info: Any) -> dict[str, float]:
    """A fair coin that knows nothing of the text. It follows from the rollout's seed, so a rerun throws the same."""
    heads = uniform("reward", extra_info["seed"]) < 0.5
    return math_reward(data_source, solution_str, ground_truth) | {"score": float(heads)}


def format_reward(data_source: str, solution_str: str, ground_truth: str, extra_info: Any) -> dict[str, float]:
    """Any boxed answer, right or wrong."""
    graded = math_reward(data_source, solution_str, ground_truth)
    return graded | {"score": graded["answer_present"]}


def located(reward: str) -> dict[str, str]:
    """verl's path and name for a value of REWARD."""
    if reward in BUILT_IN:
        return {"path": MODULE, "name": f"{reward}_reward"}
    file, _, function = reward.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise TandemError(f"REWARD={reward} is none of {', '.join(BUILT_IN)} and FILE.py:FUNCTION.")
    return {"path": str(Path(file).expanduser().absolute()), "name": function}


def described(path: str, name: str) -> str:
    return name.removesuffix("_reward") if path == MODULE else f"{path}:{name}"


def checked_file(path: str, name: str, keywords: dict[str, Any]) -> str | None:
    """Loads a user's reward, so that a fault in it shows before the engines start. Returns the file's hash."""
    if path.startswith("pkg://"):
        return None
    file = Path(path.removeprefix("file://"))
    if not file.is_file():
        raise TandemError(f"The reward's file {file} was not found.")
    try:
        function = runpy.run_path(str(file)).get(name)
    except Exception as error:
        raise TandemError(f"The reward's file {file} does not load: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise TandemError(f"The reward's file {file} has no function {name}.")
    try:
        inspect.signature(function).bind(**dict.fromkeys(ARGUMENTS) | keywords)
    except TypeError as error:
        raise TandemError(f"The reward {name} must take the arguments {', '.join(ARGUMENTS)}: {error}.") from error
    return hashlib.sha256(file.read_bytes()).hexdigest()
