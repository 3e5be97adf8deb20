import pytest
import torch

from tandem_rlvr.models import oracle

pytestmark = pytest.mark.stack
SEQUENCES = [[1, 2, 3, 4, 5], [1, 2, 3, 6], [1, 2, 3, 4, 5], [7, 2, 3], [1, 2]]


@pytest.mark.parametrize(
    ("largest_tree", "scored", "positions_computed"),
    [(9, None, 9), (8, None, 19), (9, [1, 8, 11, 15], 6), (8, [1, 8, 11, 15], 19)],
)
def test_packed_sequences_get_the_logits_of_each_by_itself(tiny, monkeypatch, largest_tree, scored, positions_computed):
    from tandem_rlvr.training.backend.worker import packed_attention

    monkeypatch.setattr(packed_attention, "LARGEST_TREE", largest_tree)
    model = oracle.load(tiny[0])
    expected = torch.cat([model(torch.tensor([sequence])).logits for sequence in SEQUENCES], dim=1)
    inputs = {
        "input_ids": torch.tensor([[token for sequence in SEQUENCES for token in sequence]]),
        "position_ids": torch.cat([torch.arange(len(sequence)) for sequence in SEQUENCES])[None],
    }
    if scored:
        inputs["logits_to_keep"], expected = torch.tensor(scored), expected[:, scored]
    inputs |= packed_attention.laid_out(inputs, list(map(len, SEQUENCES)))
    model.config._attn_implementation = packed_attention.NAME
    assert inputs["input_ids"].numel() == positions_computed
    torch.testing.assert_close(model(**inputs, use_cache=False).logits, expected, atol=1e-4, rtol=1e-4)
