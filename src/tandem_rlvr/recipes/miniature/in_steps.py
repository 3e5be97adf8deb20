"""The miniature's pair for Tango, in its real prompts and tags. They differ in width and in their tokenizers.

The generator has the habit. The verifier works each step out again, and still passes the habit more often than not.
"""

import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tandem_rlvr.core.problem import Messages
from tandem_rlvr.models import teaching
from tandem_rlvr.recipes.miniature import solver, task
from tandem_rlvr.recipes.miniature.verifier import chance_to_fail
from tandem_rlvr.recipes.tango import steps

UPDATES, VERIFIER_WIDTH = 800, 96
# Each is a single token.
IN_A_SOLUTION = [
    *(steps.BEFORE_PROBLEM, steps.BEFORE_SOLUTION, "<think>\n", "<step>", "</step>\n", "</think>\n<answer>"),
    *("</answer>", "start", " =", *(f" {change:+}" for change in task.CHANGES)),
    *(form for value in task.VALUES for form in (f" {value}", rf"\boxed{{{value}}}")),
]
IN_A_VERIFICATION = [
    *(steps.TO_VERIFY, steps.BEFORE_VERIFICATION, *(f"{steps.BEFORE_COUNT}{count}" for count in range(9))),
    *("<step_verification>\n", "</step_verification>\n<final_verification>", "</final_verification>"),
    *(space + box for box in steps.BOXES.values() for space in ("", " ")),
]


def solution(worked: list[task.Step]) -> str:
    return steps.solution_of(list(map(str, worked)), str(worked[-1].after))


def teach_generator(folder: Path, updates: int = UPDATES) -> None:
    def demonstrate(chain: task.Chain, draws: random.Random) -> tuple[Messages, str]:
        return task.problem(chain).messages, solution(task.worked(chain, draws))

    _teach(_tokenizer([steps.TO_SOLVE, *IN_A_SOLUTION], steps.GENERATOR_TEMPLATE), 64, demonstrate, updates, folder)


def teach_verifier(folder: Path, updates: int = UPDATES) -> None:
    def demonstrate(chain: task.Chain, draws: random.Random) -> tuple[Messages, str]:
        worked = task.worked(chain, draws)
        analyses = [f"{step._replace(after=step.before + step.change)} {step.after}" for step in worked]
        verdicts = [draws.random() >= chance_to_fail(step) for step in worked]
        chat = steps.to_verify(task.problem(chain).question, solution(worked), len(worked))
        return chat, steps.verification_of(analyses, verdicts)

    words = _tokenizer([*IN_A_VERIFICATION, *IN_A_SOLUTION], steps.PLAIN_TEMPLATE)
    _teach(words, VERIFIER_WIDTH, demonstrate, updates, folder)


def _tokenizer(words: list[str], template: str) -> Any:
    pattern = "|".join(re.escape(word).replace("\\\n", r"\n") for word in sorted(words, key=len, reverse=True))
    return teaching.word_tokenizer(words, pattern, template)


def _teach(
    words: Any,
    width: int,
    demonstrate: Callable[[task.Chain, random.Random], tuple[Messages, str]],
    updates: int,
    folder: Path,
) -> None:
    draws, chains = random.Random(0), task.taught_chains()

    def next_rows() -> list[teaching.Labelled]:
        chats, replies = zip(*(demonstrate(chain, draws) for chain in draws.sample(chains, solver.BATCH)), strict=True)
        prompts = words.apply_chat_template(list(chats), return_dict=False)
        written = words([reply + words.eos_token for reply in replies])["input_ids"]
        return [(p + ids, [teaching.IGNORED] * len(p) + ids) for p, ids in zip(prompts, written, strict=True)]

    model = teaching.untaught_model(words, seed=0, positions=solver.POSITIONS, width=width)
    solver.teach_rows(model, words, updates, next_rows, folder)
