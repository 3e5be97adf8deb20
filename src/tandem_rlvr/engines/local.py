"""Engines on this machine's own hardware, for the commands that do not train."""

import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import Paired, Relay
from tandem_rlvr.engines.options import EngineOptions, local_cpu_limits
from tandem_rlvr.models.families import LINEAR
from tandem_rlvr.models.model import Model
from tandem_rlvr.stack import environment, fork_server, hardware

if TYPE_CHECKING:
    from tandem_rlvr.engines.vllm_engine import VllmEngine

OWN_GPU_SHARE = 0.85  # of a GPU's memory, which the engines on it divide by default
MOST_OF_A_GPU = 0.96  # and the most that they can have together
REQUESTS_PER_GPU = 512
# On a CPU, engines are forks of one process that has imported these modules, under the same values of these variables.
ENGINE_MODULES = ("vllm.v1.engine.core", *(f"tandem_rlvr.engines.{name}" for name in ("cpu_worker", "scheduler")))
READ_AT_IMPORT = ("OMP_NUM_THREADS", "GOMP_SPINCOUNT", "LD_PRELOAD", "PYTHONPATH")


@dataclass
class LocalEngines:
    """Starts engines, and shuts them all down when its `with` block ends. What they print goes to the log."""

    log: Path
    context_tokens: int
    gpu_share: float | None = None
    single_gpu: bool = False
    overrides: dict[str, Any] = field(default_factory=dict)
    can_reload: bool = False  # On a CPU that takes a second copy of the weights, beside the packed one.

    def __post_init__(self) -> None:
        self.device = hardware.device()
        environment.require_stack(self.device)
        self.gpus = [gpu.index for gpu in hardware.usable_gpus()][: 1 if self.single_gpu else None]
        if self.gpu_share is not None and not 0 < self.gpu_share < 1:
            raise TandemError(f"The share of a GPU's memory must be between 0 and 1, not {self.gpu_share}.")
        self.started: list[VllmEngine] = []

    @property
    def requests_at_once(self) -> int:
        """The number of requests that keeps every GPU's cache full."""
        return REQUESTS_PER_GPU * (len(self.gpus) or 1)

    def __enter__(self) -> "LocalEngines":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with _output_to(self.log):
            for engine in self.started:
                engine.close()
        if type(error).__module__.startswith("vllm"):
            raise self._failure("An engine failed", error) from error

    async def replicas(self, model: Model, second: Model | None = None, scoring: bool = False) -> list["VllmEngine"]:
        """Start one engine on each GPU."""
        return [await self.start(model, gpu, second, scoring) for gpu in range(len(self.gpus) or 1)]

    async def team(self, senior: Model, junior: Model, schedule: Schedule, engine: str) -> Relay | Paired:
        """Start the engines of two models that take turns, and return their writer."""
        vocabulary = Vocabulary(senior.tokenizer)
        if engine == "paired":
            return Paired(Replicas(await self.replicas(senior, junior)), schedule, vocabulary)
        seniors, juniors = await self.apart([senior, junior], [None, None])
        return Relay(seniors, juniors, schedule, vocabulary)

    async def apart(self, models: Sequence[Model], contexts: Sequence[int | None]) -> list[Replicas]:
        """Start engines for each model, on GPUs of its own if there are enough, and else with a share of one."""
        gpus = len(self.gpus) or len(models)  # On a CPU nothing has to be shared out.
        on_one_gpu = math.ceil(len(models) / gpus)
        most = math.floor(100 * MOST_OF_A_GPU / on_one_gpu) / 100
        if on_one_gpu > 1 and (self.gpu_share or 0) > most:
            raise TandemError(
                f"{on_one_gpu} engines share one GPU, so each can have at most {most} of it, not {self.gpu_share}."
            )
        started = []
        for position, (model, context) in enumerate(zip(models, contexts, strict=True)):
            places = range(position, max(1, gpus // len(models)) * len(models), len(models))
            engines = [await self.start(model, place % gpus, sharers=on_one_gpu, context=context) for place in places]
            started.append(Replicas(engines))
        return started

    async def start(
        self,
        model: Model,
        gpu: int = 0,
        second: Model | None = None,
        scoring: bool = False,
        sharers: int = 1,
        context: int | None = None,
    ) -> "VllmEngine":
        for each in filter(None, (model, second)):
            each.require_context(context or self.context_tokens)
            each.fetch_weights()
        eager = read_variable("ENFORCE_EAGER", self.device == "cpu" or second is not None)
        is_alone_on_cpu = self.device == "cpu" and not second
        cpu_limits = local_cpu_limits(model) if is_alone_on_cpu else {}
        # vLLM's linear attention takes only bfloat16, even on a processor that is slow at it.
        precision = {"dtype": "bfloat16"} if LINEAR in (model.text_config.get("layer_types") or ()) else {}
        options = EngineOptions(
            model=str(model.folder),
            device=self.device,
            max_model_len=context or self.context_tokens,
            eager=eager,
            scoring=scoring,
            gpu_memory_share=self.gpu_share or math.floor(100 * OWN_GPU_SHARE / sharers) / 100,
            second_model=str(second.folder) if second else None,
            overrides=cpu_limits | precision | self.overrides,
        )
        variables = environment.engine_variables(self.device, eager, second is not None, self.log)
        variables |= {"CUDA_VISIBLE_DEVICES": self.gpus[gpu]} if self.gpus else {}
        variables |= {"TANDEM_KEEP_CPU_WEIGHTS": "0"} if is_alone_on_cpu and not self.can_reload else {}
        # The next engine, and the search for GPUs, see the user's own variables again.
        with _output_to(self.log), environment.variables_set(variables):
            if self.device == "cpu" and eager:
                at_import = frozenset((name, os.environ[name]) for name in READ_AT_IMPORT if name in os.environ)
                os.environ[fork_server.ADDRESS] = fork_server.origin_for(variables) or _server_for(at_import).address
            from tandem_rlvr.engines.vllm_engine import VllmEngine, log_to

            log_to(self.log)
            try:
                self.started.append(await VllmEngine.start(options))
            except Exception as error:
                raise self._failure(f"The engine for {model.name} did not start", error) from error
        return self.started[-1]

    def _failure(self, what: str, error: BaseException | None) -> TandemError:
        """Return the error for an engine that died.

        Its process tells ours no cause, so the cause is taken from its log.
        """
        causes = re.findall(
            r"^\(\w+ pid=\d+\).*?\b(\w+Error: .*)$", self.log.read_text(errors="replace")[-20_000:], re.M
        )
        return TandemError(f"{what}: {causes[-1] if causes else error}\nIts full log is {self.log}")


@cache
def _server_for(variables: frozenset[tuple[str, str]]) -> fork_server.ServerApart:
    """Return the server whose forks are the engines that have these variables. It stays for later engines."""
    return fork_server.ServerApart(ENGINE_MODULES, dict(variables))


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
