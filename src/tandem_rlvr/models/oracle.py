"""A plain Transformers account of tandem decoding, for checking the engines. It shares no code with the schedules."""

import re
from typing import Any

import torch
import transformers
from torch.nn.utils.parametrize import register_parametrization

from tandem_rlvr.core.seeds import uniform
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.models.model import Model

TURNS = {
    "paragraph": r"\n\n",
    "sentence": r"\w.*(\n|[\u3002\uff01\uff1f]|(?<!\d)[.?!]|[.?!]\s)",
}  # what a whole one holds


def load(model: Model) -> Any:
    return _class_of(model).from_pretrained(model.folder, dtype=torch.float32).eval()


def load_as_stored(model: Model) -> Any:
    """Load a model that computes in float32 but keeps its weights in their files' precision, to save memory."""
    network = _class_of(model).from_pretrained(model.folder, dtype="auto").eval()
    for layer in list(network.modules()):
        for name, _ in list(layer.named_parameters(recurse=False)):
            register_parametrization(layer, name, _AsFloat32(), unsafe=True)
    return network


def _class_of(model: Model) -> Any:
    return getattr(transformers, model.config["architectures"][0])


class _AsFloat32(torch.nn.Module):
    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.float()


def authors(token_ids: list[int], schedule: Schedule, seed: int, tokenizer: Any) -> list[int]:
    """Return 1 for each token that the schedule gives to the senior, and 0 for the junior's."""

    def coin(position: int) -> int:
        return int(uniform("author", seed, position) < schedule.senior_probability)

    first = {
        None: coin(0) if schedule.is_random else 1,
        "senior": 1,
        "junior": 0,
        "random": int(uniform("first writer", seed) < 0.5),
    }[schedule.first_writer]
    if schedule.name == "bernoulli":
        return [coin(position) if position else first for position in range(len(token_ids))]
    if schedule.name == "chunk":
        return [(first + position // schedule.chunk_size) % 2 for position in range(len(token_ids))]
    mask, start, author = [], 0, first
    for end, token in enumerate(tokenizer.convert_ids_to_tokens(token_ids), 1):
        mask.append(author)
        if schedule.name in TURNS and re.search(TURNS[schedule.name], tokenizer.decode(token_ids[start:end])):
            start, author = end, 1 - author
        elif schedule.name == "word" and (token[0] in "\u0120\u2581" or end - start == schedule.max_gap_tokens):
            start, author = end, coin(end)
    return mask


@torch.no_grad()
def logits(model: Any, prompt_ids: list[int], token_ids: list[int]) -> torch.Tensor:
    """Return the logits at each token of a response, from one pass over the finished text, which a near tie cannot
    derail.
    """
    return model(torch.tensor([prompt_ids + token_ids]), logits_to_keep=len(token_ids) + 1).logits[0, :-1]


def chosen(logprobs: torch.Tensor, token_ids: list[int]) -> torch.Tensor:
    return logprobs[range(len(token_ids)), token_ids]
