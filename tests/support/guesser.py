"""A tiny model that boxes an answer: 7 or 8, by the toss of a coin."""

import torch
from transformers import AutoModelForCausalLM

from tandem_rlvr.models.model import Model
from tandem_rlvr.models.tiny import END_OF_TEXT, tiny_model, tiny_tokenizer
from tandem_rlvr.tasks.math.task import prompt


def guesser(folder, spare_token="<|spare|>"):
    tiny_model(folder, seed=0)
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["\\boxed{", "}", spare_token])
    tokenizer.save_pretrained(folder)
    prompts = Model.find(str(folder)).prompt_ids([prompt(f"{n} + {n}?") for n in range(10, 18)])
    replies = [tokenizer.encode(f"so\n\nwe get\n\n\\boxed{{{answer}}}{END_OF_TEXT}") for answer in (7, 8)]
    inputs = torch.tensor([prompt + reply for prompt in prompts for reply in replies])
    labels = inputs.masked_fill(torch.arange(inputs.shape[1]) < len(prompts[0]), -100)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(60):
        optimizer.zero_grad()
        model(inputs, labels=labels).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    return Model.find(str(folder))
