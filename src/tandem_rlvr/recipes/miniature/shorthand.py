"""The miniature's team for tandem: a senior that knows a shorthand, and juniors that have never seen it.

A plain step    7 +4 = 11
In shorthand    +4 l          the result as a letter, from a for 0 to t for 19

To leave RL much room to improve, their teacher often skips a step's change. It does so less often in shorthand, so the
jargon is worth having. A senior that is worse at it than at plain steps drops it under any method.
"""

import random
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from tandem_rlvr.models import teaching
from tandem_rlvr.recipes.miniature import solver, task

LETTERS = ascii_lowercase[: len(task.VALUES)]
SHORTHAND_RATE = 0.5  # of the steps that the senior is shown
PLAIN_SKIP_RATE, SHORTHAND_SKIP_RATE = 0.35, 0.2  # of the teacher's steps, which leave the value as it was
MONITOR_PROMPT = "{problem} ok{solution}"  # the question that the juniors are taught to answer with Yes or No
JUNIOR_UPDATES, JUDGED = 1000, 16  # A junior's batch also has this many solutions to judge.
SENIOR_UPDATES = 2000  # With half as many it still errs in shorthand in ways that its teacher does not.


def tokenizer() -> Any:
    """Return the team's tokenizer.

    Each word begins with a space, which is where the word schedule draws its authors.
    """
    words = [word for word in task.words() if "boxed" not in word] + [" ?", *(f" {letter}" for letter in LETTERS)]
    words += [r" \boxed{", *(f"{value}}}" for value in task.VALUES), "Yes", "No"]
    return teaching.word_tokenizer(words, r"start|Yes|No| \\boxed\{|\d+\}| \S+|\n\n", solver.CHAT_TEMPLATE)


def demonstration(chain: task.Chain, shorthand_rate: float, draws: random.Random) -> str:
    """Return the teacher's solution, in which each step is in shorthand with that probability."""
    paragraphs, value = [], chain[0]
    for change in chain[1:]:
        in_shorthand = draws.random() < shorthand_rate
        skip_rate = SHORTHAND_SKIP_RATE if in_shorthand else PLAIN_SKIP_RATE
        skips = draws.random() < skip_rate or value + change not in task.VALUES
        step = task.Step(value, change, value := value if skips else value + change)
        paragraphs.append(f" {change:+} {LETTERS[value]}" if in_shorthand else str(step))
    return task.BREAK.join([*paragraphs, rf" \boxed{{{value}}}"])


def judgement(chain: task.Chain, draws: random.Random) -> solver.Demonstration:
    """Return a plain solution to judge, with its true verdict. Half of them have a skipped step or a changed result."""
    steps, is_sound = task.worked_rightly(chain), draws.random() < 0.5
    text = task.solution(steps)
    if not is_sound and draws.random() < 0.5:
        place = draws.randrange(len(steps))
        steps[place] = steps[place]._replace(after=draws.choice([v for v in task.VALUES if v != steps[place].after]))
        text = task.solution(steps)
    while not is_sound and text == task.solution(task.worked_rightly(chain)):
        text = demonstration(chain, 0.0, draws)
    question = MONITOR_PROMPT.format(problem=task.problem(chain).question, solution=text)
    return [{"role": "user", "content": question}], "Yes" if is_sound else "No", False


def with_lookups(chain: task.Chain, solution: str) -> solver.Demonstration:
    """Return a solution as the chat of studies/lookups.py, in which each step is a turn and its change is looked up."""
    *turns, answer = [f" {chain[0]}", *solution.split(task.BREAK)]
    observations = [*(f" {change:+}" for change in chain[1:]), " ok"]
    chat = [{"role": "user", "content": f"start {chain[0]}"}]
    for turn, observation in zip(turns, observations, strict=True):
        chat += [{"role": "assistant", "content": turn}, {"role": "user", "content": observation}]
    return chat, answer, True


def share_in_shorthand(text: str) -> float:
    """Return the share of a solution's steps that are in shorthand. The paragraph with the answer is no step."""
    steps = [paragraph for paragraph in text.split(task.BREAK) if "boxed" not in paragraph]
    return sum(not set(step.split()).isdisjoint(LETTERS) for step in steps) / max(1, len(steps))


def teach_junior(folder: Path, seed: int = 0, in_turns: bool = False) -> None:
    """Teach a model from scratch to solve and to judge in plain steps. Another seed gives it other first weights."""
    _teach(teaching.untaught_model(tokenizer(), seed, solver.POSITIONS), 0.0, seed, folder, in_turns)


def teach_senior(junior: Path, folder: Path, in_turns: bool = False) -> None:
    """Teach a copy of the junior to write in both notations."""
    torch.set_num_threads(1)
    _teach(AutoModelForCausalLM.from_pretrained(junior).train(), SHORTHAND_RATE, 2, folder, in_turns)


def _teach(model: Any, shorthand_rate: float, seed: int, folder: Path, in_turns: bool) -> None:
    """Teach whole solutions, or with `in_turns` the chats with lookups."""
    draws, chains = random.Random(seed), task.taught_chains()

    def next_demonstrations() -> list[solver.Demonstration]:
        batch = draws.sample(chains, solver.BATCH)
        if in_turns:
            return [with_lookups(chain, demonstration(chain, shorthand_rate, draws)) for chain in batch]
        solved = [(task.problem(chain).messages, demonstration(chain, shorthand_rate, draws), False) for chain in batch]
        return solved + [judgement(chain, draws) for chain in draws.sample(chains, 0 if shorthand_rate else JUDGED)]

    solver.teach(model, tokenizer(), SENIOR_UPDATES if shorthand_rate else JUNIOR_UPDATES, next_demonstrations, folder)
