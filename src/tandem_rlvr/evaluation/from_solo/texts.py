"""The senior's saved texts, which takeover, monitor and reliance start from, and what their results have in common."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.core.writing.generation import CONTEXT_MARGIN, Sampling
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.evaluation.partners.pairing import Junior
from tandem_rlvr.evaluation.plan import OTHER_COLUMNS, seeded_for_test
from tandem_rlvr.evaluation.sampled import configs, provenance, responses_in
from tandem_rlvr.evaluation.targets import ORIGIN
from tandem_rlvr.models.model import Model
from tandem_rlvr.runs import results
from tandem_rlvr.runs.journal import Key
from tandem_rlvr.sampling.cast import Seeds
from tandem_rlvr.sampling.loop import EpisodeToRun
from tandem_rlvr.tasks.environments import launch_check
from tandem_rlvr.tasks.environments.environment import Environment

FRACTIONS = tuple(tenths / 10 for tenths in range(10))  # of the tokens before a text's final answer
Entry = dict[str, Any]


@dataclass(frozen=True)
class SoloProblem:
    """One problem of a solo result, with the senior's responses to it."""

    gen: Entry
    problem: Problem
    responses: list[Response]

    @property
    def idx(self) -> int:
        return self.gen["idx"]

    def as_shown(self, number: int) -> Problem:
        """Return the problem with what an environment added to the prompt of one of its responses."""
        played = self.responses[number].interaction
        parts = [self.problem.question, played.opening if played else ""]
        return replace(self.problem, question="\n\n".join(filter(None, parts)))

    def opening(self) -> Entry:
        """Return the keys that this problem's entry in a further result opens with."""
        return {key: self.gen[key] for key in ("set", "benchmark", "idx", "messages", "gold", "problem")}


class SoloTexts:
    """A solo result with the model that wrote it. Its problems are read from the file one at a time."""

    def __init__(self, file: Path, senior: Model) -> None:
        self.file, self.header = file, results.read_header(file, "solo")
        own = self.header["settings"]
        if results.differences(
            {key: own[key] for key in own if key.startswith("model")},
            {"model": senior.revision} | configs(model=senior),
        ):
            raise TandemError(f"{file} holds the texts of another model than {senior.name} is now. Name it in --model.")
        self.senior = senior.with_thinking(own.get("thinking", False))
        self.sampling, self.context_tokens = Sampling(**own["sampling"]), own["context_tokens"]
        self._environment: Environment | None = None

    def in_environment(self, environment: Environment | None) -> "SoloTexts":
        """Have all that goes on from the texts do so in the environment in which they were written, if there is one."""
        if not (recorded := self.header["settings"].get("environment")):
            return self
        if not environment:
            raise TandemError(f"The texts of {self.file} were written in an environment. Name it in RL_ENV.")
        environment = replace(environment, **{name: recorded.get(name) for name in ("max_turns", "max_observation")})
        problems = [each.problem for each in islice(self.problems(), launch_check.SEEDS)]
        self._environment = launch_check.checked(environment, problems, self.senior, self.context_tokens)
        if changed := results.differences(recorded, self._environment.identity()):
            raise TandemError(f"The texts of {self.file} were written in another environment: {'; '.join(changed)}.")
        return self

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.senior.tokenizer)

    def problems(self) -> Iterator[SoloProblem]:
        for gen in results.read_entries(self.file, "gens"):
            # Naming a replica keeps all that goes on from a problem's texts in one engine's prefix cache.
            responses = [replace(each, replica=gen["idx"]) for each in responses_in(gen, self.senior)]
            yield SoloProblem(gen, responses[0].problem, responses)

    def in_order(self) -> Callable[[int], SoloProblem]:
        """Return a function that gives the problem at a position. The positions that it is asked for must not fall."""
        rest = self.problems()
        latest = next(rest)

        def problem_at(idx: int) -> SoloProblem:
            nonlocal latest
            while latest.idx < idx:
                latest = next(rest)
            return latest

        return problem_at

    @cached_property
    def longest_text(self) -> int:
        """The most tokens that a prompt and a response within solo's budget have together."""
        if "environment" in self.header["settings"]:
            return self.context_tokens - CONTEXT_MARGIN
        prompts = (self.senior.prompt_ids([each.problem.messages])[0] for each in self.problems())
        return min(self.context_tokens - CONTEXT_MARGIN, max(map(len, prompts)) + self.sampling.max_tokens)

    def budget_after(self, prompt_ids: list[int]) -> int:
        """Return the most tokens that solo allowed a response to this prompt."""
        return min(self.sampling.max_tokens, self.context_tokens - len(prompt_ids) - CONTEXT_MARGIN)

    def quotas(self, texts: float) -> list[int]:
        """Return how many texts to take of each problem. Under a share, each benchmark's are spread evenly over it."""
        seen, quotas = Counter[str](), []
        for gen in results.read_entries(self.file, "gens"):
            seen[gen["benchmark"]] += 1
            before, after = (math.ceil(round(texts * (seen[gen["benchmark"]] - back), 9)) for back in (1, 0))
            quotas.append(after - before)
        return quotas

    def seed(self, *parts: int | str) -> int:
        """Return a seed that is the same for every model which was evaluated with this result's seed."""
        return derive_seed(self.header["settings"]["seed"], *parts)

    def episode(self, key: Key, problem: Problem, phase: str, play: Any) -> EpisodeToRun:
        seeds = Seeds.of_one_sample(self.seed(phase, *key))
        where = seeded_for_test(self._environment, self.header["settings"]["seed"], key[0], self.context_tokens)
        return EpisodeToRun(problem, seeds, self.sampling, play, environment=where)

    def settings(self, phase: str, texts: float, junior: Junior | None = None) -> dict[str, Any]:
        """Return the settings that every further result has. One that grades answers adds its `grader`."""
        inherited = {key: value for key, value in self.header["settings"].items() if key != "grader"}
        hashes = inherited["problems_sha256"]  # What depends on solo's judge is left out, as regrading may change it.
        inherited["problems_sha256"] = {name: digest for name, digest in hashes.items() if name != OTHER_COLUMNS}
        own = {"phase": phase, "samples_sha256": self.header["samples_sha256"], "texts": texts}
        return inherited | own | ({"junior": junior.revision} | configs(junior=junior) if junior else {})

    def header_for(self, settings: dict[str, Any], junior: Junior | None = None) -> results.Header:
        """Return the header of a further result, without its figures."""
        origin = {key: self.header["provenance"][key] for key in ORIGIN if key in self.header["provenance"]}
        models: dict[str, Junior] = {"model": self.senior} | ({"junior": junior} if junior else {})
        return (
            {"phase": settings["phase"], "senior": self.header["model"], "solo_src": str(self.file)}
            | ({"junior": junior.name} if junior else {})
            | {key: self.header[key] for key in ("benchmarks", "n_problems", "sampling")}
            | {"settings": settings, "provenance": provenance(origin, **models)}
        )


def verdicts_hash(solo_file: Path) -> str:
    """Return a hash of a solo result's verdicts, by which takeover and monitor choose their texts."""
    digest = hashlib.sha256()
    for gen in results.read_entries(solo_file, "gens"):
        digest.update(repr((gen["correct"], gen["statuses"])).encode())
    return digest.hexdigest()


def grader_failures(statuses: Sequence[str]) -> dict[str, int]:
    """Return the keys of a header that count the answers which were graded, and those on which the grader failed."""
    counts = {"grader_timeouts": statuses.count("timeout"), "grader_errors": statuses.count("error")}
    return counts | {"attempts": max(1, len(statuses))}
