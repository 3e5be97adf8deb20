"""What the user has asked to have evaluated, with the defaults that follow from the model's run and its recipe."""

import argparse
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.data.sets import from_environment
from tandem_rlvr.evaluation import flags, protocol
from tandem_rlvr.evaluation.partners.pairing import Junior, Pairing, find_juniors
from tandem_rlvr.evaluation.plan import Selection
from tandem_rlvr.evaluation.sampled import Hardware
from tandem_rlvr.evaluation.targets import Target, environment_of_run, examples_of, juniors_of, reward_of, task_of_run
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.sampling.recipe import SOLO, Evaluation
from tandem_rlvr.tasks.environments.environment import Environment


@dataclass(frozen=True)
class Request:
    target: Target
    arguments: argparse.Namespace
    solo_file: Path
    solo: Evaluation = field(
        default_factory=lambda: Evaluation(SOLO)
    )  # The phases that are set against it sample as it does.
    benchmarks: str | None = None  # the published ones that the recipe's evaluations take, if not the paper's

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.arguments.gpu_util, self.arguments.single_gpu)

    @cached_property
    def environment(self) -> Environment | None:
        return environment_of_run(self.target.run)

    @cached_property
    def selection(self) -> Selection:
        """The problems and the sampling of solo. All phases share it, so that its problems are read once."""
        return self.selection_for(self.solo)

    def selection_for(self, evaluation: Evaluation, own_budget: int | None = None) -> Selection:
        """Return the problems and the sampling of an evaluation. The user's flags win over its defaults.

        `own_budget` is a response's budget on the run's own test problems, if that is not the run's MAX_RESPONSE.
        """
        given, target = self.arguments, self.target
        decoding = {name: value for name in flags.DECODING if (value := getattr(given, name)) is not None}
        sampling, samples = evaluation.sampling or protocol.SAMPLING, evaluation.samples or protocol.SAMPLES
        if sampling.temperature == 0 and (decoding or given.n):  # Whoever sets these wants samples that differ.
            sampling, samples = replace(protocol.SAMPLING, max_tokens=sampling.max_tokens), protocol.SAMPLES
        published = (evaluation.episode and evaluation.benchmarks) or self.benchmarks or evaluation.benchmarks
        others = given.unseen_by.split(",") if given.unseen_by else []
        makes_problems = self.environment and not self.environment.tools and not target.own("environment")
        return Selection(
            benchmarks=given.benchmarks
            or (from_environment.NAME if makes_problems else target.default_benchmarks(published)),
            limit=given.limit,
            limit_per_benchmark=given.limit_per_benchmark,
            samples=given.n or samples,
            seed=given.seed,
            sampling=replace(sampling, **decoding),
            max_tokens=given.max_tokens or (None if given.benchmarks else target.own_token_budget(own_budget)),
            examples=examples_of(target.run, given.examples_from),
            drop_odd_rows=flags.drops_odd_rows(given),
            reward=reward_of(target.run),
            task=task_of_run(target.run),
            environment=self.environment,
            runs=[*filter(None, [target.run]), *(RunFolder.at(Path(name.strip())) for name in others)],
            keep_overlap=given.keep_overlap or read_variable("KEEP_OVERLAP", False),
        )

    @cached_property
    def juniors(self) -> list[Junior]:
        given = self.arguments
        return find_juniors(given.junior, given.requests_at_once) if given.junior else [*juniors_of(self.target.run)]

    @cached_property
    def pairings(self) -> list[Pairing]:
        """The model that is evaluated, with each of its juniors."""
        given = self.arguments
        schedule, engine = Schedule(), "auto"
        if "schedule" in given:
            schedule, engine = flags.schedule_of(given, bool(self.environment)), given.engine
        senior, mismatch = self.target.model, given.allow_vocab_mismatch
        pairings = [Pairing.checked(senior, junior, schedule, engine, mismatch) for junior in self.juniors]
        in_text = next((each.junior for each in pairings if each.engine == "text"), None)
        if in_text and self.environment and self.environment.tools:
            raise TandemError(
                f"{in_text.name} has to be sent text, and so would not be shown the tools in the senior's format. "
                "Choose a junior with the senior's tokenizer."
            )
        return pairings
