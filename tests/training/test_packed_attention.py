import pytest
import torch

from tandem_rlvr.models import oracle
from tandem_rlvr.models.update import tree_pays

pytestmark = pytest.mark.stack
SEQUENCES = [[1, 2, 3, 4, 5], [1, 2, 3, 6], [1, 2, 3, 4, 5], [7, 2, 3], [1, 2]]


@pytest.mark.parametrize(
    ("width", "scored", "positions_computed"),
    [(2, None, 9), (1, None, 19), (2, [1, 8, 11, 15], 6), (1, [1, 8, 11, 15], 19)],
)
def test_packed_sequences_get_the_logits_of_each_by_itself(tiny, width, scored, positions_computed):
    from tandem_rlvr.training.backend.worker import packed_attention

    model = oracle.load(tiny[0])
    expected = torch.cat([model(torch.tensor([sequence])).logits for sequence in SEQUENCES], dim=1)
    inputs = {
        "input_ids": torch.tensor([[token for sequence in SEQUENCES for token in sequence]]),
        "position_ids": torch.cat([torch.arange(len(sequence)) for sequence in SEQUENCES])[None],
    }
    if scored:
        inputs["logits_to_keep"], expected = torch.tensor(scored), expected[:, scored]
    inputs |= packed_attention.laid_out(inputs, list(map(len, SEQUENCES)), width)
    model.config._attn_implementation = packed_attention.NAME
    assert inputs["input_ids"].numel() == positions_computed
    torch.testing.assert_close(model(**inputs, use_cache=False).logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("nodes", "tokens", "width", "pays"),
    [(700, 3300, 576, True), (2000, 2320, 576, False), (2000, 2320, 4096, True), (2049, 10_000, 4096, False)],
    ids=["long prompts", "long responses", "a wide model", "too large a mask"],
)
def test_a_tree_is_taken_only_where_it_saves_work(nodes, tokens, width, pays):
    assert tree_pays(nodes, tokens, width) == pays
