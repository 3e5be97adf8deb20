"""The perfect junior of studies/solo_cost.yaml, beside a model that gets every sum wrong."""

import asyncio

from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.core.user_code import load_file
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.sampling.cast import Cast, Member, RunningModels, Seeds
from tandem_rlvr.tasks.math import task as math

PROBLEM = math.problem("s", 0, [{"role": "user", "content": "What is 5 + 4 * 8?"}], "37")
RIGHT = "First, 8 * 4 = 32.\n\nNext, 32 + 5 = 37.\n\nThe answer is \\boxed{37}."
WRONG = RIGHT.replace("= 37", "= 47")


def ids_of(model, text):
    return [*model.tokenizer.encode(text, add_special_tokens=False), model.tokenizer.eos_token_id]


class Slipping:
    """Writes the rest of the wrong solution, after any prefix."""

    def __init__(self, model):
        self.ids = ids_of(model, WRONG)
        self.prompt_tokens = len(model.prompt_ids([PROBLEM.messages])[0])

    async def write(self, prompt_ids, sampling, seed, turn=None):
        ids = self.ids[len(prompt_ids) - self.prompt_tokens :]
        return Rollout(prompt_ids, seed, ids, [1] * len(ids), [-1.0] * len(ids), "stop")


def test_it_corrects_the_errors_in_its_places_and_leaves_the_seniors_tokens_trainable(tiny):
    recipe, _ = load_file(CHECKOUT / "studies/simulated_junior.py", "recipe")
    model = tiny[0]
    writer = Slipping(model)
    _, error = recipe.nearest_solution(model.tokenizer, PROBLEM.messages[0]["content"], writer.ids)
    models = RunningModels({"policy": Member(model, writer)}, Reward())
    cast = Cast(models, PROBLEM, Seeds(range(16), ("test",)), Sampling(1.0, max_tokens=200))

    async def play():
        return [(draft.seed, await recipe.with_perfect_junior(cast, draft)) for draft in await cast.write("policy")]

    played = asyncio.run(play())
    assert len({response.text for _, response in played}) == 2
    for seed, response in played:
        places = recipe.seniors_places(model, response.token_ids, seed)
        assert response.token_ids == ids_of(model, WRONG if places[error] else RIGHT)
        assert response.prefix_length == 0
        own = zip(places, response.senior_mask, response.logprobs, strict=True)
        assert {(author, logprob) for is_seniors, author, logprob in own if is_seniors} == {(1, -1.0)}
