"""A senior and a junior whose engines stay up between calls, for notebooks and scripts."""

import asyncio
import os
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any, Self, TypeVar

import pandas as pd

from tandem_rlvr.api.reading import PathLike, read_result
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.schedules import WHOLE_TURNS, Schedule
from tandem_rlvr.core.writing.writers import Relay
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation import protocol
from tandem_rlvr.evaluation.folders import file_for
from tandem_rlvr.evaluation.from_solo.takeover import SAMPLES_PER_TEXT, takeover
from tandem_rlvr.evaluation.from_solo.texts import SoloTexts
from tandem_rlvr.evaluation.legibility import ScoringLimits, legibility
from tandem_rlvr.evaluation.partners.pairing import Pairing
from tandem_rlvr.evaluation.plan import Plan, Selection, seeded_for_test
from tandem_rlvr.evaluation.rollouts import RolloutJob, play_each, sample_team
from tandem_rlvr.evaluation.sampled import Hardware, handoff, solo
from tandem_rlvr.evaluation.targets import Target, environment_of_run, examples_of, reward_of, task_of_run
from tandem_rlvr.models.model import require_same_token_ids
from tandem_rlvr.sampling.cast import Cast, RunningModels
from tandem_rlvr.sampling.local import JUNIOR, SENIOR, ModelToStart, running_apart, running_team
from tandem_rlvr.sampling.loop import already_running
from tandem_rlvr.stack.environment import NO_TELEMETRY
from tandem_rlvr.tasks.task import load_task

Outcome = TypeVar("Outcome")


class Team:
    """A senior, and optionally a junior, in engines that run until `close`. Use it in a `with` statement.

    A model is a folder, a Hub id, or a run folder for its best step. `context_tokens` bounds a prompt together with
    its response. What the engines print goes to `log`. They start processes of their own, so a script must make a team
    under `if __name__ == "__main__":`. `environment` is a value of RL_ENV, and by default that variable or the run's.
    """

    def __init__(
        self,
        senior: PathLike,
        junior: PathLike | None = None,
        *,
        schedule: Schedule | None = None,
        engine: str = "auto",
        context_tokens: int = protocol.CONTEXT_TOKENS,
        thinking: bool | None = None,
        environment: str | None = None,
        log: PathLike = "engines.log",
    ) -> None:
        os.environ.update(NO_TELEMETRY)
        self._target = Target.to_evaluate(os.fspath(senior), thinking)
        self._environment = environment_of_run(self._target.run, environment)
        schedule = schedule or Schedule(WHOLE_TURNS if self._environment else Schedule.name)
        self._junior = Target.find(os.fspath(junior)).model if junior else None
        models = [self._target.model, *filter(None, [self._junior])]
        self._context = min(context_tokens, *(each.context_tokens for each in models))
        engines, judge = LocalEngines(Path(log), self._context), reward_of(self._target.run)
        self._pairing = None
        if self._junior:
            require_same_token_ids(models[0], self._junior)
            self._pairing = pairing = Pairing.checked(models[0], self._junior, schedule, engine, False)
            starting = running_team(
                engines, models[0], self._junior, pairing.schedule, pairing.engine, judge, pairing.max_turns
            )
        else:
            starting = running_apart(engines, {SENIOR: ModelToStart(models[0])}, judge)
        # An engine belongs to one event loop, and a notebook's own loop holds the calling thread.
        self._loop, stack = asyncio.new_event_loop(), AsyncExitStack()
        Thread(target=self._loop.run_forever, daemon=True).start()
        self._closing = weakref.finalize(self, _shut_down, self._loop, stack)
        self._running: RunningModels = self._wait_for(stack.enter_async_context(starting))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Shut the engines down, and free their memory."""
        self._closing()

    def sample(
        self,
        problems: Sequence[Problem],
        *,
        by: str | None = None,
        n: int = 1,
        temperature: float = 0.6,
        max_tokens: int = 3000,
        prefix: Sequence[int] = (),
        seed: int = 0,
    ) -> list[Response]:
        """Return `n` graded responses to each problem in turn. They go on from the token ids in `prefix`.

        `by` is "senior" or "junior" for that model alone. By default the two take turns, if there are two.
        """
        if not problems or n < 1:
            raise TandemError(f"There is nothing to sample: {len(problems)} problem(s), and n={n}.")
        problems = list(map(self._environment.posed, problems)) if self._environment else problems
        roles = (by,) if by else tuple(self._running.members)

        async def play(cast: Cast) -> Response:
            responses = await cast.write(*roles, prefix=prefix)
            if not responses:
                raise TandemError(f"The prompt of {cast.problem.id} fills the team's context_tokens={self._context}.")
            if cast.problem.can_be_graded:
                await cast.grade(responses)
            return responses[0]

        return self._play(problems, n, Sampling(temperature, max_tokens=max_tokens), seed, play)

    def score(self, responses: Sequence[Response], *, by: str | None = None) -> list[list[float]]:
        """Return, for each response, the log-probability of each of its tokens at temperature 1.

        `by` is "senior" or "junior". By default the junior scores, if there is one.
        """
        if any(len(each.prompt_ids) + len(each.token_ids) > self._context for each in responses):
            raise TandemError(f"A response and its prompt are over the team's context_tokens={self._context}.")
        role = by or (JUNIOR if self._junior else SENIOR)
        if not responses:
            return []
        return self._play(
            [responses[0].problem], 1, protocol.SAMPLING, 0, lambda cast: cast.score(role, responses), None
        )[0]

    def evaluate(
        self,
        benchmarks: PathLike,
        out: PathLike,
        *,
        n: int = protocol.SAMPLES,
        max_tokens: int | None = None,
        limit: int = 0,
        task: str | None = None,
    ) -> dict[str, pd.DataFrame]:
        """Write solo.json into the folder `out`, and with a junior handoff, legibility and takeover, and return them.

        These are the files of eval/run_all.sh. Each is returned as `read_result` gives it, by the name of its phase.
        """
        if n < 1 or limit < 0:
            raise TandemError(f"n must be 1 or more and limit 0 or more, and they are {n} and {limit}.")
        target, folder, run = self._target, Path(out).expanduser(), self._target.run
        selection = Selection(
            os.fspath(benchmarks),
            limit,
            samples=n,
            max_tokens=max_tokens,
            examples=examples_of(run, None),
            drop_odd_rows=read_variable("DROP_ODD_ROWS", False),
            reward=self._running.judge,  # type: ignore[arg-type]
            task=load_task(task) if task else task_of_run(run),
            environment=self._environment,
            runs=[run] if run else [],
            keep_overlap=read_variable("KEEP_OVERLAP", False),
        )
        if (needed := Plan.make(selection, target.model).longest_text) > self._context:
            raise TandemError(f"These problems need {needed} tokens, over the team's context_tokens={self._context}.")
        files = {"solo": folder / "solo.json"}
        self._wait_for(solo(target, selection, files["solo"], Hardware(), self._running))
        if self._pairing and (junior := self._junior):
            files["handoff"] = file_for(folder, "handoff", junior.name, junior.revision)
            self._wait_for(
                handoff(target, self._pairing, selection, files["handoff"], Hardware(), files["solo"], self._running)
            )
            files["legibility"] = file_for(folder, "legibility", junior.name, junior.revision)
            self._wait_for(
                legibility(files["solo"], junior, files["legibility"], ScoringLimits(), running=self._running)
            )
            files["takeover"] = file_for(folder, "takeover", junior.name, junior.revision)
            texts = SoloTexts(files["solo"], target.model).in_environment(self._environment)
            start = already_running(self._within(texts.context_tokens))
            count = max(1, n // SAMPLES_PER_TEXT)
            self._wait_for(
                takeover(texts, self._pairing, selection.reward, count, files["takeover"], Hardware(), start)
            )
        return {phase: read_result(file) for phase, file in files.items()}

    def _play(
        self,
        problems: Sequence[Problem],
        n: int,
        sampling: Sampling,
        seed: int,
        play: Callable[[Cast], Awaitable[Outcome]],
        progress: str | None = "rollouts",
    ) -> list[Outcome]:
        """Run episodes on the team's engines. Only an evaluation's protocol caps the turns, so here nothing does."""
        in_turns = {
            pair: replace(writer, max_turns=None) if isinstance(writer, Relay) else writer
            for pair, writer in self._running.in_turns.items()
        }
        models = replace(self._within(self._context), in_turns=in_turns)
        where = partial(seeded_for_test, self._environment, context_tokens=self._context)
        return self._wait_for(play_each(problems, n, sampling, seed, play, already_running(models), progress, where))

    def _within(self, context_tokens: int) -> RunningModels:
        """Return the team's models, with each response's budget cut to what its prompt leaves of so many tokens."""
        members = {role: replace(each, context_tokens=context_tokens) for role, each in self._running.members.items()}
        return replace(self._running, members=members)

    def _wait_for(self, work: Coroutine[Any, Any, Outcome]) -> Outcome:
        if not self._closing.alive:
            work.close()
            raise TandemError("This team has been closed. Make a new one.")
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C the engines stop this work, and stay up for the next call.


def _shut_down(loop: asyncio.AbstractEventLoop, engines: AsyncExitStack) -> None:
    asyncio.run_coroutine_threadsafe(engines.aclose(), loop).result()
    loop.call_soon_threadsafe(loop.stop)


def sample(
    problems: Sequence[Problem],
    senior: PathLike,
    junior: PathLike,
    *,
    schedule: Schedule | None = None,
    n: int = 1,
    temperature: float = 0.6,
    max_tokens: int = 3000,
    seed: int = 0,
    log: PathLike = "engines.log",
    thinking: bool | None = None,
) -> list[Response]:
    """Return `n` graded responses to each problem in turn, which the two models wrote together.

    This starts and stops the engines for one call. A `Team` keeps them, and says more about the arguments.
    """
    if not problems or n < 1:
        raise TandemError(f"There is nothing to sample: {len(problems)} problem(s), and n={n}.")
    os.environ.update(NO_TELEMETRY)
    first, second = Target.find(os.fspath(senior)).with_thinking(thinking).model, Target.find(os.fspath(junior)).model
    sampling = Sampling(temperature, max_tokens=max_tokens)
    job = RolloutJob(first, second, list(problems), schedule or Schedule(), "auto", sampling, n, seed)
    with ThreadPoolExecutor(1) as thread:  # A notebook's own event loop holds this thread.
        return thread.submit(asyncio.run, sample_team(job, Path(log))).result()
