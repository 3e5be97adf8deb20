"""A model that says what it is told to, for the logic of recipes and of chains."""

import asyncio
from collections import defaultdict

from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.recipes.coverrl.dialogue import CLOSINGS, OneChat
from tandem_rlvr.sampling.episodes import training_episode
from tandem_rlvr.sampling.loading import find_recipe
from tests.support.episodes import PROBLEM, Letters, played

PASS, FAIL = CLOSINGS[True], CLOSINGS[False]


def box(answer):
    return "no box" if answer is None else rf"\boxed{{{answer}}}"


class Scripted:
    """Gives each role's texts in the order in which it is asked, and then the last one again."""

    def __init__(self, solve, verify=(PASS,), revise=(1,)):
        self.texts = {"solve": list(map(box, solve)), "verify": verify, "revise": list(map(box, revise))}
        self.prompts = defaultdict(list)

    async def write(self, prompt_ids, sampling, seed, turn=None):
        prompt = Letters().text(prompt_ids)
        requests = {OneChat.verify_prompt: "verify", OneChat.revise_prompt: "revise"}
        role = next((role for request, role in requests.items() if prompt.endswith(request)), "solve")
        ids = list(map(ord, self.texts[role][min(len(self.prompts[role]), len(self.texts[role]) - 1)]))
        self.prompts[role].append(prompt)
        return Rollout(prompt_ids, seed, ids, [1] * len(ids), [0.0] * len(ids), "stop", context_tokens=1)


def playing(name, settings, model, problem=PROBLEM):
    return played(training_episode(find_recipe(name), settings, problem, 1), settings, policy=model)


def play(*arguments, **keywords):
    return asyncio.run(playing(*arguments, **keywords))
