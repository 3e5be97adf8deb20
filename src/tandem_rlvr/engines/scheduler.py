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
from tandem_rlvr.engines.options import RECORD_KEY, SCORING, SOLO_SALT, STOP_STRINGS
from tandem_rlvr.engines.turns import Bookmarks, StepPlan
from tandem_rlvr.engines.whole_outputs import HeldOutput


class TurnScheduler(Scheduler):
    def __init__(self, vllm_config: VllmConfig, **arguments: Any) -> None:
        super().__init__(vllm_config=vllm_config, **arguments)
        self._vocabulary = Vocabulary(cached_tokenizer_from_config(vllm_config.model_config))

    def add_request(self, request: Request) -> None:
        request.baton = self._baton_of(request, ONE_TURN)
        request.bookmarks = self._bookmarks_of(request)
        asked = request.sampling_params.extra_args or {}
        request.stop_strings = asked.get(STOP_STRINGS)
        request.held_output = HeldOutput() if RECORD_KEY in asked else None
        super().add_request(request)

    def update_from_output(self, scheduler_output: SchedulerOutput, runner_output: Any) -> dict[int, Any]:
        """Return the step's message for each client, without the outputs that are held until they are whole."""
        requests = self.requests.copy()  # vLLM is about to drop those that end.
        messages = super().update_from_output(scheduler_output, runner_output)
        for message in messages.values():
            due = (held.add(new) if (held := requests[new.request_id].held_output) else new for new in message.outputs)
            message.outputs = [output for output in due if output]
        return {
            client: message
            for client, message in messages.items()
            if message.outputs or message.scheduler_stats or message.finished_requests
        }

    def _bookmarks_of(self, request: Request) -> Bookmarks | None:
        """Return the request's bookmarks, which only a paired engine keeps."""
        return None

    def _baton_of(self, request: Request, key: str) -> Baton | None:
        state = (request.sampling_params.extra_args or {}).get(key)
        return Baton.from_state(state, self._vocabulary) if state else None

    def _update_request_with_output(self, request: Request, new_token_ids: list[int]) -> tuple[list[int], bool]:
        new_token_ids, stopped = super()._update_request_with_output(request, new_token_ids)
        # vLLM's own stop strings are found outside the engine, some steps late, and never across a handoff.
        stop_strings = request.stop_strings
        if stop_strings and new_token_ids and self._vocabulary.completes_any(stop_strings, request.all_token_ids):
            request.status, stopped = RequestStatus.FINISHED_STOPPED, True
        if request.bookmarks:
            request.bookmarks.follow(new_token_ids)
        if request.baton and new_token_ids and not stopped:
            author = request.baton.with_senior
            request.baton.follow(new_token_ids)
            if request.baton.with_senior != author:
                request.status, request.stop_reason, stopped = RequestStatus.FINISHED_STOPPED, ONE_TURN, True
        return new_token_ids, stopped


class AsyncTurnScheduler(TurnScheduler, AsyncScheduler):
    pass


class PairScheduler(TurnScheduler):
    """Sends the worker a `StepPlan` with each step, and lets a prefix be cached only once both bodies have read it.

    A solo request needs no bookmarks, since the senior reads just what vLLM schedules. A step that has only solo
    requests, as in validation, needs no plan either.
    """

    def __init__(self, vllm_config: VllmConfig, **arguments: Any) -> None:
        super().__init__(vllm_config, **arguments)
        # vLLM's attention metadata for a pair omits sliding windows, so a senior that has one always needs a plan.
        self._always_plans = vllm_config.model_config.get_sliding_window() is not None
        coordinator = self.kv_cache_manager.coordinator
        cache_up_to = coordinator.cache_blocks
        coordinator.cache_blocks = lambda request, end: cache_up_to(
            request, request.bookmarks.read_by_both(end) if request.bookmarks else end
        )

    def _bookmarks_of(self, request: Request) -> Bookmarks | None:
        if scoring := (request.sampling_params.extra_args or {}).get(SCORING):
            return Bookmarks(None, shared=0, writer=scoring["body"], scoring=scoring)
        if request.cache_salt == SOLO_SALT:
            return None
        return Bookmarks(self._baton_of(request, BOTH_MODELS), shared=request.num_prompt_tokens)

    def _update_after_schedule(self, scheduler_output: SchedulerOutput) -> None:
        scheduled, plan = scheduler_output.num_scheduled_tokens, None
        if self._always_plans or any(self.requests[request_id].bookmarks for request_id in scheduled):
            plan = StepPlan()
            for request_id, tokens in scheduled.items():
                request = self.requests[request_id]
                start = request.num_computed_tokens
                plan.add(request_id, request.bookmarks or Bookmarks(None, shared=0), start, start + tokens)
        scheduler_output.step_plan = plan
        super()._update_after_schedule(scheduler_output)

    def _preempt_request(self, request: Request, timestamp: float) -> None:
        super()._preempt_request(request, timestamp)
        if request.bookmarks:
            request.bookmarks.read = None


def turn_scheduler(vllm_config: VllmConfig, **arguments: Any) -> TurnScheduler:
    """Build the scheduler that suits the engine.

    vLLM decides late whether to schedule asynchronously, so no class is named.
    """
    if "second_model" in vllm_config.additional_config:
        return PairScheduler(vllm_config, **arguments)
    scheduler = AsyncTurnScheduler if vllm_config.scheduler_config.async_scheduling else TurnScheduler
    return scheduler(vllm_config, **arguments)
