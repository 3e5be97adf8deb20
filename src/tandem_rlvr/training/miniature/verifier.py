"""The miniature's verifier for STV. It mostly passes the habit, but never errs once it is shown a reference."""

import random
from dataclasses import astuple
from itertools import accumulate
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from tandem_rlvr.tasks.math.reviews import Feedback, Privileged
from tandem_rlvr.training.miniature import task, warm_up

UPDATES = 500
PASSES_HABIT = 0.6


def warm_up_verifier(start: Path, folder: Path, updates: int = UPDATES) -> None:
    words, draws, chains = warm_up.tokenizer(*astuple(Privileged())), random.Random(0), task.taught_chains()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(start)
    model.resize_token_embeddings(len(words), mean_resizing=False)

    def next_lessons() -> list[warm_up.Lesson]:
        is_privileged = draws.random() < 0.5  # a whole batch, whose rows are then about equally long
        return [_lesson(chain, draws, is_privileged) for chain in draws.sample(chains, warm_up.BATCH)]

    warm_up.teach(model.train(), words, updates, next_lessons, folder)


def _lesson(chain: task.Chain, draws: random.Random, is_privileged: bool) -> warm_up.Lesson:
    steps = task.worked(chain, draws)
    chat = Feedback().to_verify(task.problem(chain), task.solution(steps))
    if is_privileged:
        true_steps = [
            task.Step(value, change, value + change)
            for value, change in zip(accumulate(chain), chain[1:], strict=False)
        ]
        is_right = steps[-1].after == sum(chain)
        chat = Privileged().to_verify(chat, task.solution(true_steps), is_right)
        failed = [step for step in steps if not (step.is_true or is_right)]
    else:
        failed = [step for step in steps if draws.random() < chance_to_fail(step)]
    return chat, warm_up.with_verdict(task.marked(steps, failed), failed), False


def chance_to_fail(step: task.Step) -> float:
    if step.is_true:
        return task.FAILS_TRUE
    return 1 - (PASSES_HABIT if task.crosses_ten(step.before, step.before + step.change) else task.PASSES_FALSE)
