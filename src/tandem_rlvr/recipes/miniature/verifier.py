"""The miniature's verifier for STV. It mostly passes the habit, but never errs once it is shown a reference."""

import random
from dataclasses import astuple
from itertools import accumulate
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from tandem_rlvr.recipes.miniature import solver, task
from tandem_rlvr.recipes.stv.dialogue import Feedback, Privileged

UPDATES = 500
PASSES_HABIT = 0.6


def teach_verifier(start: Path, folder: Path, updates: int = UPDATES) -> None:
    words, draws, chains = solver.tokenizer(*astuple(Privileged())), random.Random(0), task.taught_chains()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(start)
    model.resize_token_embeddings(len(words), mean_resizing=False)

    def next_demonstrations() -> list[solver.Demonstration]:
        is_privileged = draws.random() < 0.5  # a whole batch, whose rows are then about equally long
        return [_demonstration(chain, draws, is_privileged) for chain in draws.sample(chains, solver.BATCH)]

    solver.teach(model.train(), words, updates, next_demonstrations, folder)


def _demonstration(chain: task.Chain, draws: random.Random, is_privileged: bool) -> solver.Demonstration:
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
    return chat, solver.with_verdict(task.marked(steps, failed), failed), False


def chance_to_fail(step: task.Step) -> float:
    if step.is_true:
        return task.FAILS_TRUE
    return 1 - (PASSES_HABIT if task.crosses_ten(step.before, step.before + step.change) else task.PASSES_FALSE)
