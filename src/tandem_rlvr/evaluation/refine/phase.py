"""`tandem eval refine`: sampling the chains, resumably, and writing refine.json."""

import asyncio
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.jobs import run_all
from tandem_rlvr.core.responses import Sampler
from tandem_rlvr.core.seeds import rollout_seed
from tandem_rlvr.core.speaker import Speaker
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.writers import Solo
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation import results
from tandem_rlvr.evaluation.grader_failures import require_few_failures
from tandem_rlvr.evaluation.journal import Journal, Key, journal_for
from tandem_rlvr.evaluation.plan import Plan, Selection
from tandem_rlvr.evaluation.protocol import CONTEXT_MARGIN
from tandem_rlvr.evaluation.refine import figures
from tandem_rlvr.evaluation.refine.chains import graded, run_chain
from tandem_rlvr.evaluation.refine.protocols import Protocol
from tandem_rlvr.evaluation.sampled import Hardware, about_problem, configs, provenance
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.models.model import Model
from tandem_rlvr.tasks.math.reviews import Review

NO_VERIFIER = "none"
GROWTH = 2  # a text may take this many times its tokens when it is tokenised again, perhaps by the other model


@dataclass(frozen=True)
class Refinement:
    plan: Plan
    protocol: Protocol
    generator: Model
    verifier: Model | None
    contexts: tuple[int, int]  # the generator's and the verifier's

    @classmethod
    def checked(
        cls, generator: Model, verifier: Model | None, selection: Selection, protocol: Protocol
    ) -> "Refinement":
        if not verifier and (protocol.best_of_n or protocol.name != "stv"):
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
            limit = model.config.get("max_position_embeddings", float("inf"))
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


def refine(target: Target, job: Refinement, out: Path, machine: Hardware) -> None:
    plan, settings, rounds = job.plan, job.settings(), job.protocol.rounds
    if results.is_done(out, settings):
        return
    verifier = job.verifier.name if job.verifier else NO_VERIFIER
    print(printable(f"refine: protocol {job.protocol.name}, {rounds} round(s), verifier {verifier}"), flush=True)
    with journal_for(out, settings) as journal:
        engines = LocalEngines(out.with_suffix(".log"), job.contexts[0], machine.gpu_share, machine.single_gpu)
        asyncio.run(_sample(job, journal, engines))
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
            **figures.summary([figures.ChainTally.of(gen, rounds) for gen in _gens(plan, journal)], rounds),
            "settings": settings,
            "provenance": provenance(
                target.origin(), model=job.generator, **({"verifier": job.verifier} if job.verifier else {})
            ),
        }
        require_few_failures(header)
        results.write_result(out, header, "gens", _gens(plan, journal))


async def _sample(job: Refinement, journal: Journal, engines: LocalEngines) -> None:
    plan, judge = job.plan, job.plan.selection.reward
    keys, missing = plan.keys, journal.missing(plan.keys, "refine")
    for key in [key for key in keys if key in journal]:
        chain = journal[key]["chain"]
        if journal.needs_regrading or any(each["status"] in ("timeout", "error") for each in chain):
            journal.add(key, {"chain": await graded(chain, plan.items[key[0]].problem, judge)})
    if not missing:
        return

    async def sample(generator: Speaker, verifier: Speaker, key: Key) -> None:
        item, seed = plan.items[key[0]], rollout_seed(plan.selection.seed, 0, f"refine/{key[0]}", key[1])
        chain = await run_chain(
            item.problem, job.protocol, generator, verifier if job.verifier else None, item.sampling, seed
        )
        journal.add(key, {"chain": await graded(chain, item.problem, judge)})

    with engines:
        models = job.generator, job.verifier or job.generator
        if models[0].is_same(models[1]):
            served = (Replicas(await engines.replicas(job.generator)),) * 2
        else:
            served = await engines.pairs(*models, job.contexts[1])
        generator, verifier = (
            Speaker(Sampler(model, judge), Solo(replicas), context)
            for model, replicas, context in zip(models, served, job.contexts, strict=True)
        )
        done = len(keys) - len(missing)
        await run_all(
            partial(sample, generator, verifier), missing, "refine", len(keys), done, at_once=engines.requests_at_once
        )


def _gens(plan: Plan, journal: Journal) -> Iterator[dict[str, Any]]:
    for idx, item in enumerate(plan.items):
        yield about_problem(idx, item) | {"chains": [journal[idx, n]["chain"] for n in range(plan.selection.samples)]}
