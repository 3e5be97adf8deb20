"""Engines on this machine's own hardware, for the commands that do not train."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import Paired, Relay
from tandem_rlvr.engines.options import EngineOptions
from tandem_rlvr.models.model import Model
from tandem_rlvr.stack import environment, hardware

if TYPE_CHECKING:
    from tandem_rlvr.engines.vllm_engine import VllmEngine

OWN_CARD_SHARE, SHARED_CARD_SHARE = 0.85, 0.42
REQUESTS_PER_CARD = 512


@dataclass
class LocalEngines:
    """A context that shuts down the engines started in it. What they print goes to the log."""

    log: Path
    context_tokens: int
    gpu_share: float | None = None
    single_gpu: bool = False
    overrides: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.device = hardware.device()
        environment.require_stack(self.device)
        self.cards = [gpu.index for gpu in hardware.usable_gpus()][: 1 if self.single_gpu else None]
        if self.gpu_share is not None and not 0 < self.gpu_share < 1:
            raise TandemError(f"The share of a GPU's memory must be between 0 and 1, not {self.gpu_share}.")
        self.started: list[VllmEngine] = []

    @property
    def requests_at_once(self) -> int:
        """Enough to keep every card's cache full."""
        return REQUESTS_PER_CARD * (len(self.cards) or 1)

    def __enter__(self) -> "LocalEngines":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with _output_to(self.log):
            for engine in self.started:
                engine.close()
        if type(error).__module__.startswith("vllm"):
            raise self._failure("An engine failed", error) from error

    async def replicas(self, model: Model, second: Model | None = None, scoring: bool = False) -> list["VllmEngine"]:
        """One engine on each card."""
        return [await self.start(model, card, second, scoring) for card in range(len(self.cards) or 1)]

    async def team(self, senior: Model, junior: Model, schedule: Schedule, engine: str) -> Relay | Paired:
        vocabulary = Vocabulary(senior.tokenizer)
        if engine == "paired":
            return Paired(Replicas(await self.replicas(senior, junior)), schedule, vocabulary)
        return Relay(*await self.pairs(senior, junior), schedule, vocabulary)

    async def pairs(self, senior: Model, junior: Model, junior_context: int | None = None) -> tuple[Replicas, Replicas]:
        """Each model's engines, on cards of their own if there are two or more."""
        shared = len(self.cards) == 1
        if shared and (self.gpu_share or 0) > 0.48:
            raise TandemError(f"Two engines share one card, so each can have at most 0.48 of it, not {self.gpu_share}.")
        pairs = range(max(1, len(self.cards) // 2))
        seniors = [await self.start(senior, 2 * pair, shared=shared) for pair in pairs]
        cards = (0 if shared else 2 * pair + 1 for pair in pairs)
        juniors = [await self.start(junior, card, shared=shared, context=junior_context) for card in cards]
        return Replicas(seniors), Replicas(juniors)

    async def start(
        self,
        model: Model,
        card: int = 0,
        second: Model | None = None,
        scoring: bool = False,
        shared: bool = False,
        context: int | None = None,
    ) -> "VllmEngine":
        for each in filter(None, (model, second)):
            each.require_context(context or self.context_tokens)
            each.fetch_weights()
        eager = read_variable("ENFORCE_EAGER", self.device == "cpu" or second is not None)
        options = EngineOptions(
            model=str(model.folder),
            device=self.device,
            max_model_len=context or self.context_tokens,
            eager=eager,
            scoring=scoring,
            gpu_memory_share=self.gpu_share or (SHARED_CARD_SHARE if shared else OWN_CARD_SHARE),
            second_model=str(second.folder) if second else None,
            overrides=self.overrides,
        )
        variables = environment.engine_variables(self.device, eager, second is not None, self.log)
        variables |= {"CUDA_VISIBLE_DEVICES": self.cards[card]} if self.cards else {}
        with _output_to(self.log), _variables(variables):
            from tandem_rlvr.engines.vllm_engine import VllmEngine, log_to

            log_to(self.log)
            try:
                self.started.append(await VllmEngine.start(options))
            except Exception as error:
                raise self._failure(f"The engine for {model.name} did not start", error) from error
        return self.started[-1]

    def _failure(self, what: str, error: BaseException | None) -> TandemError:
        """An engine's own process knows the cause, and tells ours only that it died."""
        causes = re.findall(
            r"^\(\w+ pid=\d+\).*?\b(\w+Error: .*)$", self.log.read_text(errors="replace")[-20_000:], re.M
        )
        return TandemError(f"{what}: {causes[-1] if causes else error}\nIts full log is {self.log}")


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    log.parent.mkdir(parents=True, exist_ok=True)
    sys.stdout.flush()
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        with log.open("a") as file:
            for stream in saved:
                os.dup2(file.fileno(), stream)
        yield
    finally:
        sys.stdout.flush()
        for stream, original in saved.items():
            os.dup2(original, stream)
            os.close(original)


@contextmanager
def _variables(added: dict[str, str]) -> Iterator[None]:
    """Only while an engine starts, so that the next one, and the search for cards, see the user's own."""
    before = dict(os.environ)
    os.environ.update(added)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
