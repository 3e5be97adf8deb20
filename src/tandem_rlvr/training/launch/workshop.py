"""Sampling for a recipe's data, on this machine's own engines, and only what no earlier launch has saved."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.files import exclusive, sha256_of
from tandem_rlvr.core.jobs import run_all
from tandem_rlvr.core.journal import Journal, Key
from tandem_rlvr.core.locations import data_root
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Response, Sampler
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.speaker import CONTEXT_MARGIN, Speaker
from tandem_rlvr.core.workshop import Sample
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.writers import Solo
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models.model import ANY_CHAT, CONFIGS, Model
from tandem_rlvr.tasks.rewards import Reward
from tandem_rlvr.tasks.sets.audit import most_tokens
from tandem_rlvr.tasks.task import tasks_among
from tandem_rlvr.training.progress.health import GraderWatch

GRADED_AT_ONCE = 64


@dataclass
class LocalWorkshop:
    """A stage's journal is named after its model and its sampling, and a sample in it after its chat."""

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
            raise TandemError(f"workshop.sample needs a word for its stage, and one of the roles {list(self.models)}.")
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
    """A stage's journal, and the inputs that it is named after."""
    inputs: dict[str, Any] = {"stage": stage, "model": model.revision, "template": model.prompt_ids([ANY_CHAT])}
    inputs |= {"sampling": asdict(sampling), "seed": seed} | ({CONFIGS: found} if (found := model.configs_hash) else {})
    return data_root() / "samples" / f"{stage}_{sha256_of(inputs)[:16]}.jsonl", inputs


def _opened(path: Path, inputs: dict[str, Any], open_files: ExitStack) -> Journal:
    """Held until all is built, so that the seeds of a study which start together sample once."""
    open_files.enter_context(exclusive(path, f"Waiting for the launch that is writing {path}", wait=True))
    return Journal(path, open_files.enter_context(path.open("a+b")), inputs)


async def ungraded_samples(stage: str, model: Model, problems: Sequence[Problem], sampling: Sampling) -> list[str]:
    """One for each problem, outside any run. It is empty if the prompt fills the model's context."""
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
        if not (missing := self.journal.missing(list(asked), self.name)):
            return
        needed = max(map(most_tokens, problems)) + sampling.max_tokens + CONTEXT_MARGIN
        context = min(needed, model.config.get("max_position_embeddings", needed))

        async def one(key: Key) -> None:
            problem, seed = asked[key], derive_seed(self.name, data_seed, *key)
            response = await speaker.answer(problem, problem.messages, sampling, seed)
            record: dict[str, Any] = {"text": response and response.text, "seed": seed, "correct": {}}
            if response and problem.answer:
                await self._judge(record, problem)
            self.journal.add(key, record)

        with LocalEngines(self.journal.path.with_suffix(".log"), context, gpu_share) as engines:
            speaker = Speaker(Sampler(model, self.judge), Solo(Replicas(await engines.replicas(model))), context)
            done = len(asked) - len(missing)
            await run_all(one, missing, self.name, len(asked), done, at_once=engines.requests_at_once)

    async def grade(self, problems: Sequence[Problem]) -> None:
        """Saved texts outlast the rule and the gold that graded them."""

        async def one(job: tuple[Problem, Key]) -> None:
            problem, key = job
            if (record := self.journal[key])["text"] is not None and self._rule(problem) not in record["correct"]:
                await self._judge(record, problem)
                self.journal.add(key, record)

        jobs = ((problem, key) for problem in problems if problem.answer for key in self._keys(problem))
        await run_all(one, jobs, "grading", 0, at_once=GRADED_AT_ONCE, quiet=True)

    async def _judge(self, record: dict[str, Any], problem: Problem) -> None:
        response = Response([], record["seed"], [], [], problem=problem, text=record["text"])
        response.grade = await self.judge(response)
        self.watch.require_working([response])
        record["correct"][self._rule(problem)] = response.grade.correct

    def _keys(self, problem: Problem) -> list[Key]:
        chat = int(sha256_of(problem.messages)[:15], 16)
        return [(chat, number) for number in range(self.n)]

    def _rule(self, problem: Problem) -> str:
        return sha256_of([self.judge_sha256, problem.answer, self.judge.function and problem.columns])[:12]
