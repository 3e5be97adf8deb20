"""A vLLM scheduler that ends a request on the last token of a turn, so that none is sampled in vain."""

from typing import Any

from vllm.config import VllmConfig
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from tandem_rlvr.core.writing.schedules import Baton
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import ONE_TURN


class TurnScheduler(Scheduler):
    def __init__(self, vllm_config: VllmConfig, **arguments: Any) -> None:
        super().__init__(vllm_config=vllm_config, **arguments)
        self._vocabulary = Vocabulary(cached_tokenizer_from_config(vllm_config.model_config))

    def add_request(self, request: Request) -> None:
        state = (request.sampling_params.extra_args or {}).get(ONE_TURN)
        request.baton = state and Baton.from_state(state, self._vocabulary)
        super().add_request(request)

    def _update_request_with_output(self, request: Request, new_token_ids: list[int]) -> tuple[list[int], bool]:
        new_token_ids, stopped = super()._update_request_with_output(request, new_token_ids)
        if request.baton and new_token_ids and not stopped:
            author = request.baton.with_senior
            request.baton.follow(new_token_ids)
            if request.baton.with_senior != author:
                request.status, request.stop_reason, stopped = RequestStatus.FINISHED_STOPPED, ONE_TURN, True
        return new_token_ids, stopped


class AsyncTurnScheduler(TurnScheduler, AsyncScheduler):
    pass


def turn_scheduler(vllm_config: VllmConfig, **arguments: Any) -> TurnScheduler:
    """vLLM settles on async scheduling late, and then expects the scheduler that goes with it."""
    scheduler = AsyncTurnScheduler if vllm_config.scheduler_config.async_scheduling else TurnScheduler
    return scheduler(vllm_config, **arguments)
