r"""The short fine-tune that makes the senior of pretrained_shorthand.yaml.

SmolLM2-135M-Instruct learns an expert's shorthand for the built-in task:

    The worked examples' form    First, 4 * 8 = 32.    Next, 32 + 5 = 37.    The answer is \boxed{37}.
    The shorthand                § 4*8=32              § 32+5= 37            \boxed{37}

Half of its demonstrations are the expert's, which are always right. The other half are the model's own earlier
solutions, right or wrong, which keep the plain form as it was. So the model comes to use both forms, and has seen only
right solutions in the shorthand. That is meant to give plain GRPO a reason to drift. The junior, which is the untouched
model, has never seen the shorthand.
"""

import re
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, get_linear_schedule_with_warmup

import tandem_rlvr as tr
from tandem_rlvr.data.sets import arithmetic
from tandem_rlvr.models.model import Model

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROBLEMS, BATCH, LR, WARM_UP_STEPS = 384, 12, 1e-4, 4
MARK = "§"
TEMPERATURE = 0.6  # of the model's own solutions, as in training
NOT_LEARNT = -100  # Transformers' label for a token that has no loss
Solved = list[tuple[tr.Problem, str]]


def steps_of(problem: tr.Problem) -> tuple[int, int, int]:
    """Return the two factors and the added number of a problem of the built-in task."""
    ((left, right),) = re.findall(r"(\d+) \* (\d+)", problem.messages[-1]["content"])
    return int(left), int(right), int(problem.answer) - int(left) * int(right)


def teach(folder: Path) -> None:
    """Fine-tune the base model into `senior` of the study's folder, unless it is there."""
    out = folder / "senior"
    if out.exists():
        return
    model = Model.find(BASE)
    model.fetch_weights()
    problems, solutions = zip(*demonstrations(folder / "senior.log"), strict=True)
    prompts = model.prompt_ids([problem.messages for problem in problems])
    answers = [model.tokenizer.encode(text + model.tokenizer.eos_token, add_special_tokens=False) for text in solutions]
    network = AutoModelForCausalLM.from_pretrained(model.folder, dtype=torch.float32)
    order = torch.randperm(len(problems), generator=torch.Generator().manual_seed(0))
    batches = [batch.tolist() for batch in order.split(BATCH)]
    optimizer = torch.optim.AdamW(network.parameters(), lr=LR, weight_decay=0, fused=True)
    rate = get_linear_schedule_with_warmup(optimizer, WARM_UP_STEPS, len(batches))
    for step, batch in enumerate(batches, start=1):
        loss = network(**packed([prompts[row] for row in batch], [answers[row] for row in batch])).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        rate.step()
        print(f"Teaching {out.name}: step {step} of {len(batches)}, loss {loss.item():.3f}", flush=True)
    unfinished = out.with_suffix(".unfinished")
    network.save_pretrained(unfinished)
    model.tokenizer.save_pretrained(unfinished)
    unfinished.rename(out)


def packed(prompts: list[list[int]], answers: list[list[int]]) -> dict[str, torch.Tensor]:
    """Return a batch as one sequence in which the worked examples, which are most of each prompt, stand only once."""
    shared = next(place for place, column in enumerate(zip(*prompts, strict=False)) if len(set(column)) > 1)
    tokens, positions, owners, labels = prompts[0][:shared], [*range(shared)], [0] * shared, [NOT_LEARNT] * shared
    for owner, (prompt, answer) in enumerate(zip(prompts, answers, strict=True), start=1):
        tokens += (own := prompt[shared:] + answer)
        positions += range(shared, shared + len(own))
        owners += [owner] * len(own)
        labels += [NOT_LEARNT] * (len(prompt) - shared) + answer
    owner_of = torch.tensor(owners)
    may_see = ((owner_of[:, None] == owner_of) | (owner_of == 0)).tril()
    rows = {"input_ids": tokens, "position_ids": positions, "labels": labels}
    return {name: torch.tensor([row]) for name, row in rows.items()} | {"attention_mask": may_see[None, None]}


def in_shorthand(problem: tr.Problem) -> str:
    left, right, added = steps_of(problem)
    steps = f"{MARK} {left}*{right}={left * right}\n\n{MARK} {left * right}+{added}= {problem.answer}"
    return f"{steps}\n\n\\boxed{{{problem.answer}}}"


def demonstrations(log: Path) -> Solved:
    """Return the expert's solutions to half of the problems, and the model's own to the other half."""
    problems = arithmetic.problems("train")[:PROBLEMS]
    with tr.Team(BASE, context_tokens=512, log=log) as team:
        own = team.sample(problems[1::2], temperature=TEMPERATURE, max_tokens=arithmetic.ANSWER_TOKENS)
    by_expert = [(problem, in_shorthand(problem)) for problem in problems[::2]]
    return by_expert + [(response.problem, response.text) for response in own if response.finish_reason == "stop"]
