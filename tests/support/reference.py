"""Senior-only GRPO written out from the paper's formulas, with no verl in it."""

import math
from functools import cache
from itertools import accumulate, groupby, pairwise

import torch
from transformers import AutoTokenizer

from tandem_rlvr.models import oracle
from tests.support.commands import read_lines


def logits(model, record, temperature):
    """Of the ids that the tokenizer has, as no other can be sampled."""
    tokens = record["token_ids"]
    scores = model(torch.tensor([record["prompt_ids"] + tokens])).logits[0, -len(tokens) - 1 : -1]
    return scores[:, : _known_ids(model.name_or_path)] / temperature


@cache
def _known_ids(folder):
    return len(AutoTokenizer.from_pretrained(folder))


def logprobs(model, record, temperature):
    return logits(model, record, temperature).log_softmax(-1)[range(len(record["token_ids"])), record["token_ids"]]


@torch.no_grad()
def _logged_logits(model, records, temperature=0.9):
    """What a step's entropy and KL cover: the senior's tokens in the groups whose rewards differ."""
    mixed = [record for record, gain in zip(records, advantages(records), strict=True) if gain]
    return torch.cat([logits(model, r, temperature)[torch.tensor(r["senior_mask"]) == 1] for r in mixed])


def entropy(model, records):
    return float(torch.distributions.Categorical(logits=_logged_logits(model, records)).entropy().mean())


def kl_term(new, base, trained=slice(None)):
    gaps = (torch.cat(base) - torch.cat(new))[trained].clamp(-20, 20)
    return (gaps.exp() - gaps - 1).clamp(-10, 10).mean()


def divergence(student_logits, teacher_logits, top_k, a):
    """STV's D at each token, in plain probabilities and in float64."""
    p, q = (each.double().softmax(-1) for each in (student_logits, teacher_logits.detach()))
    likeliest = p.topk(top_k).indices
    p, q = (each.gather(1, likeliest) for each in (p, q))
    p, q = (torch.cat([each, 1 - each.sum(1, keepdim=True).clamp(max=math.exp(-1e-7))], 1) for each in (p, q))

    def kl(one, other):
        return (one * (one / other).log()).sum(1)

    m = (1 - a) * p + a * q
    return kl(q, p) if a == 0 else kl(p, q) if a == 1 else (1 - a) * kl(p, m) + a * kl(q, m)


def trained_records(run, step):
    return [record for record in read_lines(run.rollouts_file(step)) if record.get("group", "") is not None]


def group_of(record):
    return record.get("group") or record.get("problem_id")  # the first release named no groups


def advantages(records, scaled=True):
    gains = []
    for _, group in groupby(records, key=group_of):
        rewards = torch.tensor([float(record["reward"]) for record in group])
        gains.append((rewards - rewards.mean()) / (rewards.std() + 1e-6 if scaled else 1))
    return torch.cat(gains)


def mini_batches(records, count):
    """Slices that hold equally many groups, or nearly."""
    starts = [0, *accumulate(len(list(group)) for _, group in groupby(records, key=group_of))]
    return [slice(*ends) for ends in pairwise(starts[(len(starts) - 1) * n // count] for n in range(count + 1))]


def mini_batches_of_rows(records, most):
    """Equal parts of at most so many rows, each stretched or shrunk to whole groups."""
    groups = mini_batches(records, len({group_of(record) for record in records}))
    size = len(records) / math.ceil(len(records) / most)
    parts = [list(some) for _, some in groupby(groups, key=lambda group: (group.start + group.stop) / 2 // size)]
    return [slice(some[0].start, some[-1].stop) for some in parts]


def mini_batches_by_role(records, most):
    parts, start = [], 0
    for _, own in groupby(records, key=lambda record: record["role"]):
        parts += [slice(start + part.start, start + part.stop) for part in mini_batches_of_rows(list(own), most)]
        start = parts[-1].stop
    return parts


def loss(new, old, advantage, masks, clip_above=0.2):
    """The arguments are lists, with an entry for each rollout of a mini-batch."""
    total = 0
    for logprob, old_logprob, gain, mask in zip(new, old, advantage, masks, strict=True):
        ratio = (logprob - old_logprob).clamp(-20, 20).exp()
        token_loss = torch.maximum(-gain * ratio, -gain * ratio.clamp(0.8, 1 + clip_above))
        total = total + ((token_loss.clamp(max=-3 * gain) if gain < 0 else token_loss) * torch.tensor(mask)).sum()
    return total / (sum(map(sum, masks)) or 1)


def retrain(senior, run, steps, junior_weight=0, kl_coef=0, clip_above=0.2, rows=None, gains=advantages, term=None):
    """The weights that the run's own rollouts should have led to, with every rollout passed through the model.

    `term` gives a further loss, from the model, the one that it started as, and a mini-batch's records.
    """
    config = run.description()["settings"]["actor_rollout_ref"]
    temperature = config["rollout"]["temperature"]
    count = run.description()["settings"]["data"]["train_batch_size"] // config["actor"]["ppo_mini_batch_size"]
    model, base = oracle.load(senior), oracle.load(senior)
    optimizer = torch.optim.AdamW(model.parameters(), lr=config["actor"]["optim"]["lr"], weight_decay=0.01)
    for step in range(1, steps + 1):
        records = trained_records(run, step)
        if rows:
            records.sort(key=lambda record: ("solve", "verify", "revise").index(record["role"]))
        with torch.no_grad():
            old, anchors = ([logprobs(each, record, temperature) for record in records] for each in (model, base))
        masks = [[author or junior_weight for author in record["senior_mask"]] for record in records]
        for part in mini_batches_by_role(records, rows) if rows else mini_batches(records, count):
            optimizer.zero_grad()
            new = [logprobs(model, record, temperature) for record in records[part]]
            policy_loss = loss(new, old[part], gains(records)[part], masks[part], clip_above)
            trained = torch.cat(list(map(torch.tensor, masks[part]))) > 0
            policy_loss = policy_loss + (term(model, base, records[part]) if term else 0)
            (policy_loss + kl_coef * kl_term(new, anchors[part], trained)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    return model


def relative_error(senior, run, steps, **options):
    """How far the saved weights are from the reference's, as a share of how far training moved them."""
    from tandem_rlvr.models.model import Model

    models = (
        oracle.load(Model.find(str(run.weights(steps)))),
        retrain(senior, run, steps, **options),
        oracle.load(senior),
    )
    saved, expected, start = (torch.nn.utils.parameters_to_vector(model.parameters()).detach() for model in models)
    return float((saved - expected).norm() / (expected - start).norm())
