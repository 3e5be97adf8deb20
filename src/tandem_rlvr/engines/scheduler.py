"""vLLM schedulers that follow a schedule's `Baton`, to end a relay's request with its turn or to direct the paired
engine.
"""

from typing import Any

from vllm.config import VllmConfig
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from tandem_rlvr.core.writing.schedules import Baton
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import BOTH_MODELS, ONE_TURN
from tandem_rlvr.engines.options import SCORING, SOLO_SALT, STOP_STRINGS
from tandem_rlvr.engines.turns import Bookmarks, StepPlan


class TurnScheduler(Scheduler):
    def __init__(self, vllm_config: VllmConfig, **arguments: Any) -> None:
        super().__init__(vllm_config=vllm_config, **arguments)
        self._vocabulary = Vocabulary(cached_tokenizer_from_config(vllm_config.model_config))

    def add_request(self, request: Request) -> None:
        request.baton = self._baton_of(request, ONE_TURN)
        super().add_request(request)

    def _baton_of(self, request: Request, key: str) -> Baton | None:
        state = (request.sampling_params.extra_args or {}).get(key)
        return Baton.from_state(state, self._vocabulary) if state else None

    def _update_request_with_output(self, request: Request, new_token_ids: list[int]) -> tuple[list[int], bool]:
        new_token_ids, stopped = super()._update_request_with_output(request, new_token_ids)
        # vLLM's own stop strings are found outside the engine, some steps late, and never across a handoff.
        stop_strings = (request.sampling_params.extra_args or {}).get(STOP_STRINGS)
        if stop_strings and new_token_ids and self._vocabulary.completes_any(stop_strings, request.all_token_ids):
            request.status, stopped = RequestStatus.FINISHED_STOPPED, True
        if request.baton and new_token_ids and not stopped:
            author = request.baton.with_senior
            request.baton.follow(new_token_ids)
            if request.baton.with_senior != author:
                request.status, request.stop_reason, stopped = RequestStatus.FINISHED_STOPPED, ONE_TURN, True
        return new_token_ids, stopped


class AsyncTurnScheduler(TurnScheduler, AsyncScheduler):
    pass


class PairScheduler(TurnScheduler):
    """Sends the worker a `StepPlan` with each step, and lets a prefix be cached only once both bodies have read it."""

    def __init__(self, vllm_config: VllmConfig, **arguments: Any) -> None:
        super().__init__(vllm_config, **arguments)
        coordinator = self.kv_cache_manager.coordinator
        cache_up_to = coordinator.cache_blocks
        coordinator.cache_blocks = lambda request, end: cache_up_to(
            request, end if request.cache_salt == SOLO_SALT else request.bookmarks.read_by_both(end)
        )

    def add_request(self, request: Request) -> None:
        if scoring := (request.sampling_params.extra_args or {}).get(SCORING):
            request.bookmarks = Bookmarks(None, shared=0, sole_body=scoring["body"])
        else:
            shared = 0 if request.cache_salt == SOLO_SALT else request.num_prompt_tokens
            request.bookmarks = Bookmarks(self._baton_of(request, BOTH_MODELS), shared)
        super().add_request(request)

    def _update_after_schedule(self, scheduler_output: SchedulerOutput) -> None:
        plan = scheduler_output.step_plan = StepPlan({}, ([], []))
        for request_id, tokens in scheduler_output.num_scheduled_tokens.items():
            request = self.requests[request_id]
            plan.add(request_id, request.bookmarks, request.num_computed_tokens, request.num_computed_tokens + tokens)
        super()._update_after_schedule(scheduler_output)

    def _update_request_with_output(self, request: Request, new_token_ids: list[int]) -> tuple[list[int], bool]:
        new_token_ids, stopped = super()._update_request_with_output(request, new_token_ids)
        if request.bookmarks.baton:
            request.bookmarks.baton.follow(new_token_ids)
        return new_token_ids, stopped

    def _preempt_request(self, request: Request, timestamp: float) -> None:
        super()._preempt_request(request, timestamp)
        request.bookmarks.read = None


def turn_scheduler(vllm_config: VllmConfig, **arguments: Any) -> TurnScheduler:
    """Build the scheduler that suits the engine.

    vLLM decides late whether to schedule asynchronously, so no class is named.
    """
    if "second_model" in vllm_config.additional_config:
        return PairScheduler(vllm_config, **arguments)
    scheduler = AsyncTurnScheduler if vllm_config.scheduler_config.async_scheduling else TurnScheduler
    return scheduler(vllm_config, **arguments)
