"""The scheduler that GPUs use, which has the next batch in flight before it sees a token. The outputs are made up."""

import random
from collections import deque
from itertools import groupby

import numpy as np
import pytest

from tandem_rlvr.core.writing.schedules import SCHEDULES, Baton, Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import ONE_TURN
from tandem_rlvr.engines.options import RECORD_KEY
from tandem_rlvr.models import oracle

pytestmark = pytest.mark.stack
BLOCK, BLOCKS, LENGTH = 16, 14, 60


@pytest.fixture
def scheduler(tiny):
    import torch
    from vllm.engine.arg_utils import EngineArgs
    from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheConfig, KVCacheGroupSpec
    from vllm.v1.structured_output import StructuredOutputManager

    from tandem_rlvr.engines.scheduler import turn_scheduler

    limits = {"max_model_len": 128, "max_num_batched_tokens": 48, "max_num_seqs": 16, "block_size": BLOCK}
    config = EngineArgs(tiny[0].name, enforce_eager=True, enable_prefix_caching=False, **limits).create_engine_config()
    config.scheduler_config.async_scheduling, config.cache_config.num_gpu_blocks = True, BLOCKS
    layer = FullAttentionSpec(block_size=BLOCK, num_kv_heads=1, head_size=64, dtype=torch.float32)
    cache = KVCacheConfig(BLOCKS, [], [KVCacheGroupSpec(["layer"], layer)])
    outputs = StructuredOutputManager(config)
    return turn_scheduler(config, kv_cache_config=cache, structured_output_manager=outputs, block_size=BLOCK)


@pytest.mark.parametrize("name", SCHEDULES)
def test_turns_end_on_their_last_token_and_are_sent_whole_with_two_batches_in_flight(scheduler, tiny, name):
    from vllm import SamplingParams
    from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput
    from vllm.v1.request import Request

    assert type(scheduler).__name__ == "AsyncTurnScheduler"
    tokenizer, schedule, prompt = tiny[0].tokenizer, Schedule(name, max_gap_tokens=6, chunk_size=9), [1] * 12
    texts = [random.Random(seed).choices(range(len(tokenizer) - 1), k=2 * LENGTH) for seed in range(16)]
    batons = [Baton(schedule, Vocabulary(tokenizer), seed) for seed in range(16)]
    turns, requests, in_flight = [[] for _ in texts], {}, deque()

    def ask(seed):
        done, name = batons[seed].position, f"{seed} {len(turns[seed])}"
        asked = {ONE_TURN: batons[seed].to_state(), RECORD_KEY: name}
        sampling = SamplingParams(max_tokens=LENGTH - done, logprobs=0, extra_args=asked)
        requests[name] = Request(name, prompt + texts[seed][:done], sampling, None)
        turns[seed].append([])
        scheduler.add_request(requests[name])

    def sampled(name):
        """Nothing in the middle of a prompt."""
        request = requests[name]
        text = texts[int(name.split()[0])]
        return [] if request.is_prefill_chunk else [text[request.num_computed_tokens - len(prompt)]]

    for seed in range(len(texts)):
        ask(seed)
    while scheduler.has_requests() or in_flight:
        while len(in_flight) < 2 and scheduler.has_requests():
            batch = scheduler.schedule()
            names = list(batch.num_scheduled_tokens)
            rows = {name: row for row, name in enumerate(names)}
            tokens = [sampled(name) for name in names]
            column = np.array([each or [0] for each in tokens]).reshape(-1, 1)
            logprobs = LogprobsLists(column, -column / 8, np.ones(len(names)))
            in_flight.append((batch, ModelRunnerOutput(names, rows, tokens, logprobs)))
        for outputs in scheduler.update_from_output(*in_flight.popleft()).values():
            for output in outputs.outputs:
                seed = int(output.request_id.split()[0])
                assert output.finished and output.prefill_stats
                assert output.new_logprobs.logprobs.tolist() == [[-token / 8] for token in output.new_token_ids]
                turns[seed][-1] = output.new_token_ids
                batons[seed].follow(output.new_token_ids)
                if batons[seed].position < LENGTH:
                    ask(seed)

    for seed, text in enumerate(texts):
        authors = oracle.authors(text[:LENGTH], schedule, seed, tokenizer)
        expected = groupby(zip(authors, text, strict=False), key=lambda pair: pair[0])
        assert turns[seed] == [[token for _, token in turn] for _, turn in expected]
    assert sum(request.num_preemptions for request in requests.values()) > 0
