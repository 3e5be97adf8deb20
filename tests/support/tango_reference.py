"""RL Tango written out from its specification, with only the texts and tokens of a run's rollouts to go by."""

import re
from collections import defaultdict

import torch

from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model
from tandem_rlvr.recipes.tango.steps import Verification
from tests.support import reference
from tests.support.commands import read_lines


def z(values):
    values = torch.tensor(values, dtype=torch.float64)
    return (values - values.mean()) / (values.std() + 1e-6) if len(values) > 1 else values


def step_ends(record, tokenizer):
    ids = record["token_ids"]
    counts = [len(re.findall(r"(?s)<step>.*?</step>", tokenizer.decode(ids[:n]))) for n in range(len(ids) + 1)]
    return [place for place in range(len(ids)) if counts[place + 1] > counts[place]]


def by_problem(run, step, tokenizer):
    """Each problem's solutions, with their outcomes, their steps' ends and their verifications."""
    golds = {problem.id: problem.answer for problem in read_problems(str(run.problems_file("train")))}
    records, problems = read_lines(run.rollouts_file(step)), defaultdict(list)
    for record in (each for each in records if each["role"] == "solve"):
        boxes, ends = re.findall(r"\\boxed\{(\d+)\}", record["text"]), step_ends(record, tokenizer)
        checks = [each for each in records if each["parent"] == record["id"]]
        read = [(each, Verification.read(each["text"], record["text"], len(ends))) for each in checks]
        problems[record["problem_id"]].append((record, boxes[-1:] == [golds[record["problem_id"]]], ends, read))
    return list(problems.values())


def generators_rows(problems, alpha):
    for solutions in problems:
        said = [read[0][1].step_verdicts if read else [] for *_, read in solutions]
        said = [own if len(own) == len(ends) else [] for own, (_, _, ends, _) in zip(said, solutions, strict=True)]
        scores = iter(z([(1 if verdict else -1) / len(own) for own in said for verdict in own]).tolist())
        outcomes = z([float(outcome) for _, outcome, *_ in solutions]).tolist()
        for (record, _, ends, _), own, of_outcome in zip(solutions, said, outcomes, strict=True):
            rewards = [(end, next(scores)) for end in ends] if own else []
            to_go = [sum(score for end, score in rewards if end >= t) for t in range(len(record["token_ids"]))]
            yield record, (1 - alpha) * of_outcome + alpha * torch.tensor(to_go)


def verifiers_rows(problems, running):
    solutions = [solution for (solution,) in problems]
    for side in (False, True):
        count = sum(len(read) for _, outcome, _, read in solutions if outcome == side)
        running[side] = 0.8 * running.get(side, count) + 0.2 * count
    raw = [1 / (running[outcome] ** 0.5 + 1e-6) for _, outcome, _, read in solutions for _ in read]
    weights = iter(torch.tensor(raw) / torch.tensor(raw).mean())
    for _, outcome, _, read in solutions:
        rewards = [0.0 if v.verdict is None else (v.verdict == outcome) + 0.8 * v.format for _, v in read]
        for (record, _), gain in zip(read, z(rewards).tolist(), strict=True):
            yield record, next(weights) * gain * torch.ones(len(record["token_ids"]))


def update(model, base, optimizer, rows, kl, entropy_bonus):
    """One update of a batch, so every ratio is 1."""
    total, tokens = 0, sum(sum(record["senior_mask"]) for record, _ in rows)
    for record, gains in rows:
        logits, mask = reference.logits(model, record, 1), torch.tensor(record["senior_mask"])
        new = logits.log_softmax(-1)[range(len(mask)), record["token_ids"]]
        gap = reference.logprobs(base, record, 1).detach() - new
        entropy = torch.distributions.Categorical(logits=logits).entropy()
        losses = -gains * (new - new.detach()).exp() + kl * (gap.exp() - gap - 1) - entropy_bonus * entropy
        total = total + (losses * mask).sum()
    optimizer.zero_grad()
    (total / tokens).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


def errors(run, pair, turns, rates, alpha, kl, entropy_bonus):
    """For each model, how far its last save is from the formulas', as a share of how far training moved it.

    `turns` has a g or a v for each step. Also returns the running class counts.
    """
    starts = dict(zip("gv", (Model.find(str(folder)) for folder in pair), strict=True))
    models, bases = ({role: oracle.load(start) for role, start in starts.items()} for _ in range(2))
    optimizers = {
        role: torch.optim.AdamW(model.parameters(), lr=rate, weight_decay=0.01)
        for (role, model), rate in zip(models.items(), rates, strict=True)
    }
    running = {}
    for done, role in enumerate(turns):
        problems = by_problem(run, done + 1, starts["g"].tokenizer)
        now = max(0.001, alpha * (0.001 / alpha) ** (turns[:done].count("g") / max(1, turns.count("g"))))
        rows = generators_rows(problems, now) if role == "g" else verifiers_rows(problems, running)
        update(models[role], bases[role], optimizers[role], list(rows), kl, entropy_bonus)
    found = {}
    for role in set(turns):
        last_save = run.weights(len(turns), "verifier" if role == "v" else None)
        trio = oracle.load(Model.find(str(last_save))), models[role], bases[role]
        saved, expected, start = (torch.nn.utils.parameters_to_vector(each.parameters()).detach() for each in trio)
        found[role] = float((saved - expected).norm() / (expected - start).norm())
    return found, [running.get(False), running.get(True)]
