"""One vLLM engine, tokens in and tokens out. Training's servers and evaluation both generate through this class."""

import logging
import uuid
from pathlib import Path
from typing import Any, Literal

from vllm import SamplingParams
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.sampling_params import RequestOutputKind
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.generation import Completion, Request, stop_strings_of
from tandem_rlvr.core.writing.writers import BOTH_MODELS, ONE_TURN, SENIOR_BODY
from tandem_rlvr.engines import paired_model  # noqa: F401  (registers the architecture)
from tandem_rlvr.engines.options import RECORD_KEY, SCORING, SOLO_SALT, STOP_STRINGS, EngineOptions


def log_to(path: Path) -> None:
    """Send what vLLM logs in this process to a file."""
    logger = logging.getLogger("vllm")
    for handler in logger.handlers:
        handler.close()
    logger.handlers = [logging.FileHandler(path)]


class VllmEngine:
    def __init__(self, llm: AsyncLLM) -> None:
        self.llm = llm
        self._is_paired = "second_model" in llm.vllm_config.additional_config

    @classmethod
    async def start(cls, options: EngineOptions) -> "VllmEngine":
        return await cls.from_arguments(AsyncEngineArgs(**options.vllm_arguments()), options.scoring)

    @classmethod
    async def from_arguments(cls, arguments: AsyncEngineArgs, scoring: bool = False) -> "VllmEngine":
        # vLLM sizes its batches to the GPU only for a caller that it knows, and else stops at 128 sequences.
        engine = cls(AsyncLLM.from_engine_args(arguments, usage_context=UsageContext.OPENAI_API_SERVER))
        if not scoring:
            await engine.call_workers("ban_padding_ids")
        return engine

    @property
    def cache_tokens(self) -> int:
        """The tokens that the cache holds. Layers of several kinds divide its blocks between them."""
        return self.llm.vllm_config.cache_config.kv_cache_size_tokens

    async def generate(self, request: Request) -> Completion:
        sampling, request_id = request.sampling, uuid.uuid4().hex
        own_cache = {"cache_salt": SOLO_SALT} if self._is_paired and BOTH_MODELS not in request.extra_args else {}
        result = await self._run(
            request_id,
            {"prompt_token_ids": request.prompt_ids, **own_cache},
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k,
            max_tokens=sampling.max_tokens,
            seed=request.seed,
            logprobs=0,
            flat_logprobs=True,
            extra_args=request.extra_args | {RECORD_KEY: request_id, STOP_STRINGS: list(stop_strings_of(sampling))},
        )
        output = result.outputs[0]
        reason: Literal["stop", "length", "turn"] = "turn" if output.stop_reason == ONE_TURN else output.finish_reason
        bodies = await self.call_workers("pop_bodies", request_id, len(output.token_ids)) if self._is_paired else [None]
        return Completion(
            token_ids=list(output.token_ids),
            logprobs=[logprob for _, logprob in zip(output.token_ids, output.logprobs.logprobs, strict=True)],
            finish_reason=reason,
            cached_tokens=result.num_cached_tokens,
            bodies=bodies[0],
        )

    async def score(self, prompt_ids: list[int], token_ids: list[int], body: int = SENIOR_BODY) -> list[float]:
        """Return the log-probability of each of `token_ids` after the prompt, at temperature 1."""
        if self._is_paired:
            return await self._score_in_pair(prompt_ids, token_ids, body)
        # vLLM must have room to write one token. So if the text fills the context, its last token is asked for by id.
        # So is a lone token, since the prompt then needs no logits, and can come from the prefix cache.
        fills_context = len(prompt_ids) + len(token_ids) >= self.llm.vllm_config.model_config.max_model_len
        given, last = (token_ids[:-1], token_ids[-1:]) if fills_context or len(token_ids) == 1 else (token_ids, None)
        prompt, of_prompt = {"prompt_token_ids": prompt_ids + given}, 0 if given else None
        result = await self._run(
            uuid.uuid4().hex, prompt, max_tokens=1, prompt_logprobs=of_prompt, logprob_token_ids=last
        )
        scored = result.prompt_logprobs[len(prompt_ids) :] if given else []
        scored += result.outputs[0].logprobs if last else []
        return [found[token].logprob for token, found in zip(token_ids, scored, strict=True)]

    async def _score_in_pair(self, prompt_ids: list[int], token_ids: list[int], body: int) -> list[float]:
        """Score with one body of a paired engine.

        vLLM's own scoring knows only one model, so the worker computes the scores.
        """
        request_id = uuid.uuid4().hex
        scoring = {"key": request_id, "body": body, "first": len(prompt_ids) - 1, "token_ids": token_ids}
        # Only one body's cache is written, so no other request may ever find these blocks.
        prompt = {"prompt_token_ids": prompt_ids + token_ids[:-1], "cache_salt": request_id}
        await self._run(request_id, prompt, max_tokens=1, skip_reading_prefix_cache=True, extra_args={SCORING: scoring})
        return (await self.call_workers("pop_scores", request_id))[0]

    async def call_workers(self, method: str, *arguments: Any) -> list[Any]:
        return await self.llm.collective_rpc(method, args=arguments)

    def close(self) -> None:
        self.llm.shutdown()

    async def _run(self, request_id: str, prompt: dict[str, Any], **parameters: Any) -> Any:
        sampling = SamplingParams(
            detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY, skip_clone=True, **parameters
        )
        *_, result = [part async for part in self.llm.generate(prompt, sampling, request_id)]
        if not result.outputs or result.outputs[0].finish_reason not in ("stop", "length"):
            raise TandemError("vLLM aborted a request before it was finished.")
        return result
