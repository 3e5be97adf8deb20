"""An update of the paper's model under FSDP2, on tensors that have a size and no contents."""

import weakref

import torch
from torch._subclasses import FakeTensorMode
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import Qwen3Config, Qwen3ForCausalLM

from tandem_rlvr.models.model import PAPER_MODEL
from tandem_rlvr.models.shapes import DEFAULT_SHAPES
from tandem_rlvr.training.backend.worker import packed_attention
from tandem_rlvr.training.backend.worker.logprobs import TokenScores

QWEN, HEAD_SIZE = DEFAULT_SHAPES[PAPER_MODEL], 128


class Peak(TorchDispatchMode):
    """Adds up the live storages whenever a large one appears. FSDP resizes some, so sizes are read each time."""

    def __init__(self):
        super().__init__()
        self.live, self.bytes = weakref.WeakSet(), 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if DTensor in types:
            return NotImplemented  # it comes back as operations on the shards
        result = operation(*arguments, **keywords or {})
        tensors = (leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
        new = [storage for tensor in tensors if (storage := tensor.untyped_storage()) not in self.live]
        self.live.update(new)
        if any(storage.nbytes() > 1 << 26 for storage in new):
            self.bytes = max(self.bytes, sum(storage.nbytes() for storage in self.live))
        return result


def sharded_model(mesh):
    config = Qwen3Config(
        vocab_size=QWEN.vocabulary,
        hidden_size=QWEN.width,
        intermediate_size=QWEN.mlp_width,
        num_hidden_layers=QWEN.layers,
        num_attention_heads=QWEN.query_width // HEAD_SIZE,
        num_key_value_heads=QWEN.key_width // HEAD_SIZE,
        head_dim=HEAD_SIZE,
        tie_word_embeddings=QWEN.tied,
    )
    model = Qwen3ForCausalLM(config).train()
    model.config._attn_implementation = packed_attention.NAME
    model.gradient_checkpointing_enable({"use_reentrant": False})
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    return model


def peak_bytes(tokens, scored, trainers):
    """Over two updates of two micro-batches each."""
    torch.distributed.init_process_group("fake", rank=0, world_size=trainers, store=FakeStore())
    try:
        mesh = init_device_mesh("cpu", (trainers,))
        with FakeTensorMode():
            model, ids = sharded_model(mesh), torch.zeros(1, tokens, dtype=torch.long)
            optimizer = torch.optim.AdamW(model.parameters(), fused=True)
            with Peak() as peak:
                peak.live.update(weight.to_local().untyped_storage() for weight in model.parameters())
                for micro_batch in range(4):
                    inputs = {"layout": [tokens // 4] * 4, "logits_to_keep": torch.arange(scored), "use_cache": False}
                    logits = model(ids, **inputs).logits.squeeze(0)
                    loss = TokenScores.apply(logits, ids[0, :scored], torch.ones(scored), False)[0].sum()
                    del logits
                    loss.backward()
                    if micro_batch % 2:
                        before = peak.bytes
                        optimizer.step()
                        peak.bytes = before  # DTensor plans the step on further fake tensors; fused, it makes none
                        optimizer.zero_grad()
        return peak.bytes
    finally:
        torch.distributed.destroy_process_group()
