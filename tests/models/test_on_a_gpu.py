"""The real trainer on a GPU, without Ray or vLLM. With -s, these print the figures that the docs give."""

import json
import time
from functools import partial
from types import SimpleNamespace

import psutil
import pytest
import torch

from tandem_rlvr.models.model import PAPER_MODEL
from tandem_rlvr.models.shapes import DEFAULT_SHAPES
from tandem_rlvr.models.update import Update

pytestmark = [pytest.mark.stack, pytest.mark.full, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
QWEN, GIB = DEFAULT_SHAPES[PAPER_MODEL], 2**30
TOKENS, PROMPT, RESPONSE = 9600, 200, 3000


@pytest.fixture(scope="module", autouse=True)
def one_rank():
    torch.distributed.init_process_group(
        "cpu:gloo,cuda:nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()


def seconds_of(work):
    torch.cuda.synchronize()
    began = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - began


def gradient_of(module):
    return torch.cat([weight.grad.to_local().flatten().cpu() for weight in module.parameters()])


def require_equal(found, expected):
    error = float((found - expected).norm() / expected.norm())
    print(f"relative error: {error:.1e}")
    assert error < 1e-4


@pytest.mark.parametrize("prompt", [100, 1000], ids=["one tree of prefixes", "each sequence alone"])
def test_the_savings_leave_the_gradient_as_it_is(tmp_path, monkeypatch, prompt):
    from tandem_rlvr.models.tiny import tiny_model
    from tandem_rlvr.training.backend.worker import packed_attention
    from tests.support.update_memory import batch_of, engine_for

    monkeypatch.setattr(packed_attention, "tree_pays", lambda *sizes: prompt == 100)
    engine = engine_for(tiny_model(tmp_path, 1).name, "fp32", checkpointing=True, lora_rank=0, offload=False)

    def on_the_responses(model_output, **others):
        return -sum(row[prompt - 1 : -1].sum() for row in model_output["log_probs"].unbind()), {}

    def gradient(savings):
        torch.manual_seed(0)
        data = batch_of(engine, 4 * (prompt + 50), prompt, 50, savings, shared_tokens=50)
        with engine.train_mode():
            engine.forward_backward_batch(data, on_the_responses)
            return gradient_of(engine.module)

    require_equal(gradient(True), gradient(False))


@pytest.mark.parametrize("addition", ["weighted tokens and skipped rows", "a teacher"])
def test_an_offloaded_trainers_gradient_is_the_formulas(tmp_path, addition):
    from verl.utils import tensordict_utils as tu
    from verl.workers.config import ActorConfig
    from verl.workers.utils.losses import ppo_loss

    from tandem_rlvr.models import oracle
    from tandem_rlvr.models.tiny import tiny_model
    from tandem_rlvr.training.backend import batch
    from tandem_rlvr.training.backend.worker import fsdp_engine, teacher
    from tests.support.update_memory import batch_of, engine_for

    model, is_taught = tiny_model(tmp_path, 1), addition == "a teacher"
    engine, plain = engine_for(model.name, "fp32", True, 0, offload=True), oracle.load(model)
    data = batch_of(engine, 60, 10, 20, savings=True)
    texts, hints, advantages = torch.stack(data["input_ids"].unbind()), torch.randint(50, (4, 15)), torch.randn(4, 1)
    weights = torch.ones(4, 20) if is_taught else torch.tensor([0, 0.5, 1])[torch.randint(3, (4, 20))]
    advantages[1] = 0

    def logprobs(ids):
        return (plain(ids).logits[:, -21:-1, : engine.known_ids] / 0.6).log_softmax(-1).flatten(0, 1)

    def divergence(student, taught, settings):
        return (student.exp() * (student - taught)).sum(-1)

    student, taught = logprobs(texts), logprobs(torch.cat([hints, texts[:, 10:]], 1)).detach()
    chosen, top = student.gather(1, texts[:, 10:].reshape(-1, 1)).view(4, 20), student.topk(8).indices
    lesson = divergence(*(teacher.with_remainder(each.gather(1, top)) for each in (student, taught)), None)
    ((is_taught * lesson.sum() - (weights * advantages * chosen).sum()) / weights.sum()).backward()

    fields = {"prompts": texts[:, :10], "responses": texts[:, 10:], "old_log_probs": chosen.detach()}
    fields |= {"advantages": advantages.expand(4, 20), "response_mask": (weights > 0).long(), "loss_mask": weights}
    fields |= {batch.mask_of_weight(0): weights == 1, batch.mask_of_weight(1): weights == 0.5}
    fields |= {batch.TEACHER_PROMPT: hints, batch.IS_PADDING: torch.zeros(4, 1)}
    for name, rows in fields.items():
        data[name] = torch.nested.as_nested_tensor(list(rows), layout=torch.jagged)
    if is_taught:
        own = SimpleNamespace(distill_top_k=8, distill_weight=1)
        settings = SimpleNamespace(tandem=own, actor=SimpleNamespace(ppo_max_token_len_per_gpu=60))
        engine.teacher = teacher.Teacher(engine_for(model.name, "fp32", False, 0, False, True), divergence, settings)
    else:
        tu.assign_non_tensor(data, **{fsdp_engine.TOKEN_WEIGHTS: json.dumps([1, 0.5])})
        tu.assign_non_tensor(data, **{fsdp_engine.SKIP_ZERO_ADVANTAGE: True})
    actor = ActorConfig(strategy="fsdp2", rollout_n=1, use_dynamic_bsz=True)
    with engine.train_mode():
        engine.forward_backward_batch(data, partial(ppo_loss, config=actor))
        require_equal(gradient_of(engine.module), torch.cat([weight.grad.flatten() for weight in plain.parameters()]))


def test_an_offloaded_adapter_is_saved_merged(tmp_path):
    from transformers import AutoModelForCausalLM

    from tandem_rlvr.models.tiny import tiny_model
    from tests.support.update_memory import batch_of, engine_for, loss

    engine = engine_for(tiny_model(tmp_path / "base", 1).name, "fp32", True, lora_rank=4, offload=True)
    data = batch_of(engine, 30, 10, 20, savings=True)
    ids = data["input_ids"].unbind()[0]

    def by(folder):
        logits = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(ids[None]).logits[
            0, 9:-1, : engine.known_ids
        ]
        return (logits.detach() / 0.6).log_softmax(-1).gather(1, ids[10:, None])[:, 0]

    with engine.train_mode():
        engine.train_batch(data, loss)
    with engine.eval_mode():
        trained = engine.infer_batch(data)["model_output"]["log_probs"].unbind()[0][9:-1].cpu()
    engine.save_checkpoint(str(tmp_path / "save"))
    require_equal(by(tmp_path / "save/huggingface"), trained)
    assert (by(tmp_path / "base") - trained).abs().max() > 1e-2


def test_the_papers_update_takes_the_memory_that_is_estimated_and_gives_it_back(tmp_path):
    from tandem_rlvr.models.tiny import tiny_model
    from tandem_rlvr.training.launch.footprint import TRAINER_CONTEXT
    from tests.support.update_memory import batch_of, engine_for, loss

    estimate = Update(QWEN, TOKENS, TOKENS * RESPONSE // (PROMPT + RESPONSE), 2).peak
    if torch.cuda.mem_get_info()[0] < estimate + TRAINER_CONTEXT:
        pytest.skip("needs a free GPU of 80 GB")
    sizes = {"hidden_size": QWEN.width, "intermediate_size": QWEN.mlp_width, "num_hidden_layers": QWEN.layers}
    sizes |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": QWEN.vocabulary}
    with torch.device("cuda"):
        folder = tiny_model(tmp_path, 1, tie_word_embeddings=True, **sizes).name
    torch.cuda.empty_cache()
    engine = engine_for(folder, "bf16", checkpointing=True, lora_rank=0, offload=True)
    data = batch_of(engine, TOKENS, PROMPT, RESPONSE, savings=True)

    def update():
        with engine.train_mode():
            seconds = [seconds_of(lambda: engine.train_batch(data, loss)) for _ in range(2)]
            free, total = torch.cuda.mem_get_info()
        print(f"update: {2 * TOKENS / seconds[1]:.0f} tokens a second; {(total - free) / GIB:.1f} GiB of the GPU")
        return sum(seconds)

    def score():
        with engine.eval_mode():
            seconds = [seconds_of(lambda: engine.infer_batch(data)) for _ in range(2)]
        print(f"log-probabilities: {2 * TOKENS / seconds[1]:.0f} tokens a second")

    update()
    torch.cuda.reset_peak_memory_stats()
    working = []
    print(f"offloading: {seconds_of(lambda: working.append(update())) - working[0]:.1f} s")
    peak = torch.cuda.max_memory_allocated()
    score()
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    print(f"peak {peak / GIB:.1f} GiB, estimated {estimate / GIB:.1f}; {(total - free) / GIB:.1f} GiB are left on it")
    print(f"host memory, offloaded: {psutil.Process().memory_info().rss / GIB:.1f} GiB")
    assert estimate == pytest.approx(peak, rel=0.05)
    assert total - free < TRAINER_CONTEXT
