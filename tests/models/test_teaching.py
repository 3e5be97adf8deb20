import copy

import torch

from tandem_rlvr.models import teaching
from tandem_rlvr.recipes.miniature import shorthand


def test_a_batch_in_two_halves_has_the_gradient_of_transformers_loss_on_the_whole():
    model = teaching.untaught_model(shorthand.tokenizer(), seed=0, positions=32)
    rows = [(ids := list(range(5, 5 + size)), [teaching.IGNORED] * 2 + ids[2:]) for size in (9, 3, 12, 5, 7)]
    whole = copy.deepcopy(model)
    inputs, labels = (
        torch.tensor([row[part] + [pad] * (12 - len(row[0])) for row in rows]) for part, pad in ((0, 0), (1, -100))
    )
    whole(inputs, labels=labels).loss.backward()
    torch.nn.utils.clip_grad_norm_(whole.parameters(), 1.0)
    teaching.teach(model, "test", 1, lambda: rows)
    for found, expected in zip(model.parameters(), whole.parameters(), strict=True):
        assert expected.grad.any() and found.grad.allclose(expected.grad, atol=1e-6)
