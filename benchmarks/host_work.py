"""What the paired engine costs the host, measured on a model whose arithmetic is next to nothing.

A GPU has arithmetic to spare, but an eager engine without async scheduling waits for the host at every step. Two very
narrow layers leave only that work: scheduling, building each pass's inputs, launching its operations and sampling.
"""

import asyncio
import time
from collections import defaultdict
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from benchmarks.summary import interleaved
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.rollout import Writer
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.tiny import SPACE, tiny_model
from tandem_rlvr.stack.environment import variables_set

ROLLOUTS, TEMPERATURE = 128, 0.6
SIZES: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1, "head_dim": 32}
# With these, about half of the tokens begin a word, as in real solutions. The word schedule draws at each of those.
FURTHER_WORDS = [f"{SPACE}{first}{second}x" for first in "ab" for second in ascii_lowercase]
COMPARISONS = {
    "host_work_vs_solo": ("narrow_word", "narrow_solo"),
    "solo_on_pair_vs_solo": ("narrow_solo_on_pair", "narrow_solo"),
}


async def time_host_work(log: Path, tokens: int, repeats: int, gpu_share: float) -> dict[str, list[float]]:
    """Return the seconds of each round, for the word schedule and for one model on a paired and a plain engine."""
    with (
        TemporaryDirectory() as folder,
        variables_set({"OMP_NUM_THREADS": "1"}),  # A GPU's operations do not wait for a team of threads on the host.
        LocalEngines(log, tokens + 64, gpu_share, single_gpu=True) as engines,
    ):
        model = narrow_model(Path(folder))
        writers: dict[str, Writer] = {
            "narrow_word": await engines.team(model, model, Schedule("word"), "paired"),
            "narrow_solo": Alone(Replicas([await engines.start(model)])),
            "narrow_solo_on_pair": Alone(Replicas(engines.started[:1])),
        }
        prompt = model.tokenizer.encode("1+1?", add_special_tokens=False)
        for writer in writers.values():
            await _seconds(writer, prompt, min(tokens, 40))  # a warm-up
        seconds = defaultdict(list)
        for _, case in interleaved(list(writers), repeats):
            seconds[case].append(await _seconds(writers[case], prompt, tokens))
            print(f"{case}: {1000 * seconds[case][-1] / tokens:.2f} ms a step", flush=True)
    return seconds


@torch.no_grad()
def narrow_model(folder: Path) -> Model:
    """Write a random model that never ends its text, so that every case samples equally many tokens.

    The first number of its hidden state is always positive, and weighs heavily against the end of the text.
    """
    end_of_text = tiny_model(folder, seed=0, further_words=FURTHER_WORDS, **SIZES).tokenizer.eos_token_id
    network = AutoModelForCausalLM.from_pretrained(folder)
    network.model.embed_tokens.weight[:, 0] = 1
    for layer in network.model.layers:
        layer.self_attn.o_proj.weight[0] = layer.mlp.down_proj.weight[0] = 0
    network.lm_head.weight[:, 0] = 0
    network.lm_head.weight[end_of_text, 0] = -1000
    network.save_pretrained(folder)
    return Model.find(str(folder))


async def _seconds(writer: Writer, prompt: list[int], tokens: int) -> float:
    began, sampling = time.perf_counter(), Sampling(TEMPERATURE, max_tokens=tokens)
    written = await asyncio.gather(*(writer.write(prompt, sampling, seed) for seed in range(ROLLOUTS)))
    if any(len(rollout.token_ids) != tokens for rollout in written):
        raise TandemError("The narrow model ended a text early, so the cases would not do equal work.")
    return time.perf_counter() - began
