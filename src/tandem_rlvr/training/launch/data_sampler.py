"""Sampling for a recipe's data, on this machine's own engines, and only what no earlier launch has saved."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.files import exclusive, sha256_of
from tandem_rlvr.core.locations import data_root
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.writing.generation import CONTEXT_MARGIN, Sampling
from tandem_rlvr.data.sets.audit import most_tokens
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models.model import ANY_CHAT, CONFIGS, Model
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.runs.journal import Journal, Key
from tandem_rlvr.sampling.cast import Cast, RunningModels, Seeds
from tandem_rlvr.sampling.local import ModelToStart, running_apart
from tandem_rlvr.sampling.loop import EpisodeToRun, for_each, run_episodes
from tandem_rlvr.sampling.recipe import Sample
from tandem_rlvr.tasks.task import BUILT_IN, tasks_among
from tandem_rlvr.training.progress.health import GraderWatch

WRITER = "writer"  # the one role of a stage's episodes
GRADED_AT_ONCE = 64


@dataclass
class LocalDataSampler:
    """The `DataSampler` of a launch.

    A stage's journal is named after its model and sampling, and a sample after its chat.
    """

    settings: Settings
    models: Mapping[str, Model]  # by role
    judge: Reward
    open_files: ExitStack
    figures: dict[str, float] = field(default_factory=dict)
    _journals: dict[Path, Journal] = field(default_factory=dict)

    def report(self, what: str, count: float) -> None:
        self.figures[what] = count
        print(printable(f"  {what}: {count:,}"), flush=True)

    async def sample(
        self, stage: str, by: str, problems: Sequence[Problem], n: int, temperature: float, max_tokens: int
    ) -> Iterator[list[Sample]]:
        if by not in self.models or not stage.isidentifier():
            raise TandemError(f"sampler.sample needs a word for its stage, and one of the roles {list(self.models)}.")
        model, sampling = self.models[by], Sampling(temperature, max_tokens=max_tokens)
        seed, share = self.settings.tandem.data_seed or 0, self.settings.rollout.gpu_memory_utilization
        path, inputs = _place(stage, model, sampling, seed)
        if path not in self._journals:
            self._journals[path] = _opened(path, inputs, self.open_files)
        identity = self.judge.identity(tasks_among(problems))
        watch = GraderWatch(self.settings.tandem.max_grader_failure_share)
        work = Stage(stage, self._journals[path], self.judge, sha256_of(identity), watch, n)
        await work.write(problems, model, sampling, seed, share)
        await work.grade(problems)
        if crowded := sum(not work.samples(problem) for problem in problems if n):
            self.report(f"{stage}: prompts that fill the context of {model.name}, and got no sample", crowded)
        return map(work.samples, problems)


def _place(stage: str, model: Model, sampling: Sampling, seed: int) -> tuple[Path, dict[str, Any]]:
    """Return the path of a stage's journal, and the inputs that it is named after."""
    inputs: dict[str, Any] = {"stage": stage, "model": model.revision, "template": model.prompt_ids([ANY_CHAT])}
    inputs |= {"sampling": asdict(sampling), "seed": seed} | ({CONFIGS: found} if (found := model.configs_hash) else {})
    return data_root() / "samples" / f"{stage}_{sha256_of(inputs)[:16]}.jsonl", inputs


def _opened(path: Path, inputs: dict[str, Any], open_files: ExitStack) -> Journal:
    """Open a journal, and lock it until all rows are built, so that seeds which start together sample only once."""
    open_files.enter_context(exclusive(path, f"Waiting for the launch that is writing {path}", wait=True))
    return Journal(path, open_files.enter_context(path.open("a+b")), inputs)


async def ungraded_samples(stage: str, model: Model, problems: Sequence[Problem], sampling: Sampling) -> list[str]:
    """Return one text for each problem, outside any run. A text is empty if its prompt fills the model's context."""
    with ExitStack() as open_files:
        work = Stage(stage, _opened(*_place(stage, model, sampling, 0), open_files), Reward(), "", GraderWatch(0), 1)
        await work.write([problem.without_answer() for problem in problems], model, sampling, 0, None)
        return ["".join(sample.text for sample in work.samples(problem)) for problem in problems]


@dataclass(frozen=True)
class Stage:
    name: str
    journal: Journal
    judge: Reward
    judge_sha256: str
    watch: GraderWatch
    n: int

    def samples(self, problem: Problem) -> list[Sample]:
        records, rule = map(self.journal.__getitem__, self._keys(problem)), self._rule(problem)
        return [Sample(each["text"], each["correct"].get(rule)) for each in records if each["text"] is not None]

    async def write(
        self, problems: Sequence[Problem], model: Model, sampling: Sampling, data_seed: int, gpu_share: float | None
    ) -> None:
        asked = {key: problem for problem in problems for key in self._keys(problem)}

        def start() -> AbstractAsyncContextManager[RunningModels]:
            needed = max(map(most_tokens, problems)) + sampling.max_tokens + CONTEXT_MARGIN
            context = min(needed, model.context_tokens)
            engines = LocalEngines(self.journal.path.with_suffix(".log"), context, gpu_share)
            return running_apart(engines, {WRITER: ModelToStart(model, context_tokens=context)}, self.judge)

        def episode_for(key: Key) -> EpisodeToRun:
            seeds = Seeds.of_one_sample(derive_seed(self.name, data_seed, *key))
            return EpisodeToRun(asked[key], seeds, sampling, self._one_sample)

        await run_episodes(list(asked), episode_for, start, self.journal, self.name)

    async def _one_sample(self, cast: Cast) -> dict[str, Any]:
        text = next((response.text for response in await cast.write(WRITER)), None)
        record: dict[str, Any] = {"text": text, "seed": cast.seed, "correct": {}}
        if text is not None and cast.problem.can_be_graded:
            await self._judge(record, cast.problem)
        return record

    async def grade(self, problems: Sequence[Problem]) -> None:
        """Grade each saved text that has no grade under the present rule and gold."""

        async def one(job: tuple[Problem, Key]) -> None:
            problem, key = job
            if (record := self.journal[key])["text"] is not None and self._rule(problem) not in record["correct"]:
                await self._judge(record, problem)
                self.journal[key] = record

        jobs = ((problem, key) for problem in problems if problem.can_be_graded for key in self._keys(problem))
        await for_each(one, jobs, GRADED_AT_ONCE)

    async def _judge(self, record: dict[str, Any], problem: Problem) -> None:
        response = Response([], record["seed"], [], [], problem=problem, text=record["text"])
        response.grade = await self.judge(response)
        self.watch.require_working([response])
        record["correct"][self._rule(problem)] = response.grade.correct

    def _keys(self, problem: Problem) -> list[Key]:
        chat = int(sha256_of(problem.messages)[:15], 16)
        return [(chat, number) for number in range(self.n)]

    def _rule(self, problem: Problem) -> str:
        reads_columns = self.judge.function or problem.task not in BUILT_IN
        return sha256_of([self.judge_sha256, problem.answer, problem.columns if reads_columns else None])[:12]
