"""Print how far a packed batch of Qwen3.5 is from each sequence alone. verl's patches last as long as the process."""

import json
import sys

import torch
from verl.models.transformers.monkey_patch import apply_monkey_patch

from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model
from tandem_rlvr.training.backend.worker import linear_attention

SEQUENCES = [[1, 2, 3, 4, 5], [1, 2, 3, 6], [7, 2, 3]]

if __name__ == "__main__":
    network = oracle.load(Model.find(sys.argv[1])).requires_grad_(False)
    alone = torch.cat([network(torch.tensor([sequence])).logits for sequence in SEQUENCES], dim=1)
    pack = {
        "input_ids": torch.tensor([[token for sequence in SEQUENCES for token in sequence]]),
        "position_ids": torch.cat([torch.arange(len(sequence)) for sequence in SEQUENCES])[None],
        "cu_seqlens": torch.tensor([0, *map(len, SEQUENCES)]).cumsum(0),
        "use_cache": False,
    }
    apply_monkey_patch(network)
    gaps = {"as_it_comes": network(**pack).logits - alone}
    linear_attention.mend(network, has_fused_head=False)
    kept = torch.arange(3, alone.shape[1])
    gaps["mended"] = network(**pack, logits_to_keep=kept).logits - alone[:, kept]
    print(json.dumps({name: float(gap.abs().max()) for name, gap in gaps.items()}))
