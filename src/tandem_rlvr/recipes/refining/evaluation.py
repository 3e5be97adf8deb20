"""The evaluation `refine`: choosing its models and protocol, sampling the chains, and writing refine.json."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from tandem_rlvr import Cast, TandemError
from tandem_rlvr.core.errors import printable
from tandem_rlvr.core.registry import registered
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation.flags import positive
from tandem_rlvr.evaluation.grader_failures import require_few_failures
from tandem_rlvr.evaluation.journal import Journal, journal_for
from tandem_rlvr.evaluation.phase import Phase, ResultJob
from tandem_rlvr.evaluation.plan import Plan, Selection
from tandem_rlvr.evaluation.protocol import CONTEXT_MARGIN
from tandem_rlvr.evaluation.request import Request
from tandem_rlvr.evaluation.sampled import Hardware, about_problem, configs, provenance
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.models.model import Model
from tandem_rlvr.recipes.refining import figures
from tandem_rlvr.recipes.refining.chains import GENERATOR, VERIFIER, graded, run_chain
from tandem_rlvr.recipes.refining.reader import ChainsReader
from tandem_rlvr.recipes.refining.reviews import RefineProtocol, Review
from tandem_rlvr.runs import results
from tandem_rlvr.sampling.local import ModelToStart, running_apart
from tandem_rlvr.sampling.loop import run_episodes

PROTOCOLS = {"coverrl": "coverrl.dialogue:PROTOCOL", "stv": "stv.dialogue:PROTOCOL"}  # The first is the default.
NO_VERIFIER = "none"
GROWTH = 2  # A text may take this many times its tokens when it is tokenised again, perhaps by the other model.


@dataclass(frozen=True, kw_only=True)
class Refine(Phase):
    """A generator answers, a verifier judges, and a rejection brings a revision."""

    name: str = "refine"
    protocol: RefineProtocol | None = None
    # The recipe's roles whose models generate and verify. Any that is no further role is the model that is evaluated.
    generator: str | None = None
    verifier: str | None = None
    own_budget: int | None = None  # of an attempt at the run's own test problems, if it is not MAX_RESPONSE

    summary = "accuracy by round, when a verifier's rejection brings a revision"
    reads = ("protocol", "rounds", "best_of_n", "token_budget", "verifier")
    reader = ChainsReader()

    def own_defaults(self) -> list[str]:
        return ["REFINE_PROTOCOL", "BENCHMARKS"]

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--protocol", type=_protocol_name, help="coverrl or stv; default: the run's, else coverrl")
        parser.add_argument(
            "--verifier", help="a model, named as --model is, or none; default: the run's, else that model"
        )
        parser.add_argument(
            "--best-of-n", action="store_true", help="a rejection brings a fresh attempt, not a revision"
        )
        parser.add_argument(
            "--token-budget", type=positive, help="no further attempt once a chain has used so many tokens"
        )
        parser.add_argument("--rounds", type=positive, help="attempts in a chain, at most; default: 2, or in stv 20")

    def with_flags(self, arguments: argparse.Namespace) -> Self:
        """Settle the protocol, if the recipe or the user names one. Its benchmarks are then those of every phase."""
        named, protocol = getattr(arguments, "protocol", None), self.protocol
        if named and not (protocol and protocol.name == named):
            protocol = registered(PROTOCOLS[named])
        return replace(self, protocol=protocol, benchmarks=protocol.benchmarks if protocol else None)

    def jobs(self, request: Request) -> list[ResultJob]:
        given, target = request.arguments, request.target
        named = Target.find(given.verifier) if given.verifier not in (None, NO_VERIFIER) else None
        protocol = self.protocol or _protocol_of(named)
        protocol = replace(
            protocol, rounds=given.rounds or protocol.rounds, best_of_n=given.best_of_n, token_budget=given.token_budget
        )
        if given.verifier:
            verifier = (named.further_trained() or named.model.as_trained()) if named else None
        else:
            verifier = target.model_of(self.verifier) or target.further_trained() or target.model
        usual = replace(self, samples=protocol.samples, sampling=protocol.sampling, benchmarks=protocol.benchmarks)
        selection = request.selection_for(usual, self.own_budget)
        if selection.environment:
            raise TandemError("refine holds each attempt as one message. To run it without tools, set RL_ENV=none.")
        refinement = Refinement.checked(target.model_of(self.generator) or target.model, verifier, selection, protocol)
        return [
            ResultJob(refinement.generator, partial(refine, target, refinement, machine=request.hardware), self.file_in)
        ]

    def downloads(self, arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
        return [arguments.verifier] if arguments.verifier not in (None, NO_VERIFIER) else [], []


REFINE = Refine(called_by=Refine.reads)


def _protocol_name(text: str) -> str:
    if text not in PROTOCOLS:  # argparse's own `choices` would let a variable's value through.
        raise argparse.ArgumentTypeError(f"{text} is none of {', '.join(PROTOCOLS)}")
    return text


def _protocol_of(verifier: Target | None) -> RefineProtocol:
    """Return the protocol that a verifier's own run is evaluated by, or else the default one."""
    recipe = verifier.recipe() if verifier else None
    for evaluation in recipe[0].evaluations_for(recipe[1]) if recipe else ():
        if isinstance(evaluation, Refine) and evaluation.protocol:
            return evaluation.protocol
    return registered(next(iter(PROTOCOLS.values())))


@dataclass(frozen=True)
class Refinement:
    """The checked problems, protocol and models of one refine.json."""

    plan: Plan
    protocol: RefineProtocol
    generator: Model
    verifier: Model | None
    contexts: tuple[int, int]  # the generator's and the verifier's

    @classmethod
    def checked(
        cls, generator: Model, verifier: Model | None, selection: Selection, protocol: RefineProtocol
    ) -> "Refinement":
        if not verifier and (protocol.best_of_n or not protocol.works_without_verifier):
            raise TandemError("--verifier none is a baseline of --protocol stv, and leaves best-of-N nobody to choose.")
        plan = Plan.make(selection, generator)
        if other := next((item for item in plan.items if item.problem.task != "math"), None):
            raise TandemError(
                f"refine asks for boxed answers, and {other.benchmark} has {other.problem.task} problems."
            )
        longest, dialogue = max(plan.items, key=lambda item: len(item.prompt_ids)).problem, protocol.dialogue
        attempt, verification = plan.sampling.max_tokens, (protocol.verifier_sampling or plan.sampling).max_tokens
        to_revise = dialogue.to_revise(longest, "", Review(False, False, None))

        def context(model: Model, chat: Any, read: int, written: int) -> int:
            frame = len(model.prompt_ids([chat])[0]) + CONTEXT_MARGIN
            limit = model.context_tokens
            if frame >= limit:
                raise TandemError(f"{longest.place}: with the protocol's prompts it fills the context of {model.name}.")
            return min(limit, frame + GROWTH * read + written)

        contexts = (
            context(generator, to_revise, attempt + verification, attempt),
            context(verifier or generator, dialogue.to_verify(longest, ""), attempt, verification),
        )
        is_one = not verifier or generator.is_same(verifier)
        return cls(plan, protocol, generator, verifier, (max(contexts),) * 2 if is_one else contexts)

    def settings(self) -> dict[str, Any]:
        models = {"model": self.generator.revision, "verifier": self.verifier and self.verifier.revision}
        models |= configs(model=self.generator, verifier=self.verifier)
        thinking = {"verifier_thinking": self.verifier and self.verifier.thinking}
        return {"phase": "refine", **models, **self.plan.settings(), **self.protocol.settings(), **thinking}


async def refine(target: Target, job: Refinement, out: Path, machine: Hardware) -> None:
    plan, settings, rounds = job.plan, job.settings(), job.protocol.rounds
    if results.is_done(out, settings):
        return
    verifier = job.verifier.name if job.verifier else NO_VERIFIER
    print(printable(f"refine: protocol {job.protocol.name}, {rounds} round(s), verifier {verifier}"), flush=True)
    with journal_for(out, settings) as journal:
        engines = LocalEngines(out.with_suffix(".log"), job.contexts[0], machine.gpu_share, machine.single_gpu)
        await _sample(job, journal, engines)
        header = {
            "phase": "refine",
            "model": job.generator.name,
            "verifier": verifier,
            "protocol": job.protocol.name,
            "rounds": rounds,
            "benchmarks": plan.benchmarks,
            "overlap": plan.selection.overlap,
            "limit": plan.selection.limit,
            "n": plan.selection.samples,
            "n_problems": len(plan.items),
            "sampling": asdict(plan.sampling),
            **figures.summary([figures.counts_of(gen, rounds) for gen in _gens(plan, journal)], rounds),
            "settings": settings,
            "provenance": provenance(
                target.origin(), model=job.generator, **({"verifier": job.verifier} if job.verifier else {})
            ),
        }
        require_few_failures(header)
        results.write_result(out, header, "gens", _gens(plan, journal))


async def _sample(job: Refinement, journal: Journal, engines: LocalEngines) -> None:
    plan, judge = job.plan, job.plan.selection.reward
    for key in [key for key in plan.keys if key in journal]:
        chain = journal[key]["chain"]
        if journal.needs_regrading or any(each["status"] in ("timeout", "error") for each in chain):
            journal[key] = {"chain": await graded(chain, plan.items[key[0]].problem, judge)}

    async def play(cast: Cast) -> dict[str, Any]:
        return {"chain": await graded(await run_chain(cast, job.protocol, bool(job.verifier)), cast.problem, judge)}

    roles = {GENERATOR: ModelToStart(job.generator, context_tokens=job.contexts[0])}
    if job.verifier:
        roles[VERIFIER] = ModelToStart(job.verifier, "helper", job.contexts[1])
    start = partial(running_apart, engines, roles, judge)
    await run_episodes(plan.keys, lambda key: plan.episode(key, "refine", play), start, journal, "refine")


def _gens(plan: Plan, journal: Journal) -> Iterator[dict[str, Any]]:
    for idx, item in enumerate(plan.items):
        yield about_problem(idx, item) | {"chains": [journal[idx, n]["chain"] for n in range(plan.selection.samples)]}
