"""The peak of tensor memory in the real trainer's update, set up as on a GPU. Run as a program: MODEL SETTINGS_JSON."""

import json
import os
import sys
from itertools import accumulate

import torch

from tandem_rlvr.training.launch.processes import verl_variables


def engine_for(folder, dtype, checkpointing, lora_rank, offload, forward_only=False):
    from verl.trainer.config import CheckpointConfig
    from verl.workers.config import FSDPEngineConfig, FSDPOptimizerConfig, HFModelConfig

    from tandem_rlvr.training.backend.worker.fsdp_engine import PolicyEngine

    model = HFModelConfig(
        path=folder,
        use_remove_padding=True,
        enable_gradient_checkpointing=checkpointing,
        override_config={"attn_implementation": "sdpa"},
        lora_rank=lora_rank,
    )
    fsdp = FSDPEngineConfig(
        strategy="fsdp2",
        mixed_precision={"param_dtype": dtype},
        use_torch_compile=False,
        use_no_sync_for_gradient_accumulation=False,
        param_offload=offload,
        optimizer_offload=offload,
        forward_only=forward_only,
    )
    optimizer = FSDPOptimizerConfig(total_training_steps=2, override_optimizer_config={"fused": True})
    engine = PolicyEngine(model, fsdp, optimizer, CheckpointConfig())
    engine.initialize()
    return engine


def batch_of(engine, tokens, prompt, response, savings, shared_tokens=0):
    """Two full micro-batches of random text, all of it the senior's. Every row begins with the same `shared_tokens`."""
    from verl.utils import tensordict_utils as tu

    from tandem_rlvr.training.backend.worker.fsdp_engine import FORWARD_SAVINGS

    texts = torch.randint(engine.known_ids, (2 * tokens // (prompt + response), prompt + response))
    texts[:, :shared_tokens] = texts[0, :shared_tokens].clone()
    mask = torch.ones(response, dtype=torch.long)
    shared = {"position_ids": torch.arange(prompt + response), "response_mask": mask, "loss_mask": mask}
    data = tu.list_of_dict_to_tensordict([{"input_ids": ids, **shared} for ids in texts])
    for name in ("input_ids", "position_ids", "response_mask", "loss_mask"):
        data[name] = torch.nested.as_nested_tensor(list(data[name].unbind()), layout=torch.jagged)
    tu.assign_non_tensor(data, max_token_len_per_gpu=tokens, temperature=0.6, **dict.fromkeys(FORWARD_SAVINGS, savings))
    return data


def loss(model_output, **others):
    return -model_output["log_probs"].values().mean(), {}


def peak_bytes(folder, tokens, prompt, response, dtype="bf16", checkpointing=True, lora_rank=0, savings=True, **text):
    """From the allocator's own events. The second update is the one that meets AdamW's state."""
    import tandem_rlvr.training.backend.worker.fsdp_engine  # noqa: F401  (slow under the profiler)

    with torch.profiler.profile(profile_memory=True) as profile:
        engine = engine_for(folder, dtype, checkpointing, lora_rank, offload=False)
        with engine.train_mode():
            for _ in range(2):
                engine.train_batch(batch_of(engine, tokens, prompt, response, savings, **text), loss)
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


if __name__ == "__main__":
    os.environ |= verl_variables("cpu")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    print(json.dumps([peak_bytes(**case) for case in json.loads(sys.argv[1])]))
