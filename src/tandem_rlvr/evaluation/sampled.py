"""Solo and handoff: sample each problem n times, grade, and write the result."""

import asyncio
import hashlib
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tandem_rlvr.core import statistics
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.jobs import run_all
from tandem_rlvr.core.responses import Grade, Response, Sampler
from tandem_rlvr.core.seeds import rollout_seed
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.rollout import Writer
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.core.writing.writers import Relay, Solo
from tandem_rlvr.engines.choice import choose_engine, why_not_paired
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation import protocol, results, scores
from tandem_rlvr.evaluation.journal import Journal, Key, journal_for
from tandem_rlvr.evaluation.plan import Plan, Selection
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.models.model import Model, require_same_token_ids
from tandem_rlvr.stack import hardware, versions

# What two results must share for their problems to be paired.
PAIRING = ("benchmarks", "arithmetic_edition", "problems_sha256", "sampling", "context_tokens", "grader")


@dataclass(frozen=True)
class Hardware:
    gpu_share: float | None = None
    single_gpu: bool = False


@dataclass(frozen=True)
class TeamChoice:
    junior: Model
    schedule: Schedule
    engine: str = "auto"
    allow_vocab_mismatch: bool = False


def provenance(target_origin: dict[str, Any], **models: Model) -> dict[str, Any]:
    return {
        "finished": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "versions": versions.versions(),
        "hardware": [gpu.name for gpu in hardware.usable_gpus()] or ["cpu"],
        "dtype": hardware.compute_dtype(hardware.device()),
        "models": {role: model.identity() for role, model in models.items()},
        "interval_method": statistics.METHOD,
        **target_origin,
    }


def solo(target: Target, selection: Selection, out: Path, machine: Hardware) -> None:
    model = target.model
    plan = Plan.make(selection, model)
    settings = {"phase": "solo", "model": model.revision, **plan.settings()}
    if results.is_done(out, settings):
        return

    async def start(engines: LocalEngines) -> Writer:
        return Solo(Replicas(await engines.replicas(model)))

    with journal_for(out, settings) as journal:
        asyncio.run(_sample(plan, model, journal, start, _engines(plan, out, machine), "solo"))
        header: results.Header = {"phase": "solo", "model": model.name, "vocabulary_sha256": model.vocabulary_hash}
        header |= _header(plan, journal, model)
        header |= {"settings": settings, "provenance": provenance(target.origin(), model=model)}
        results.write_result(out, header, "gens", _gens(plan, journal, model))


def check_team(senior: Model, team: TeamChoice) -> str:
    """The engine that the pair will run on."""
    require_same_token_ids(senior, team.junior, names_may_differ=team.allow_vocab_mismatch)
    if team.schedule.name == "paragraph" and team.engine == "paired":
        raise TandemError("The paragraph handoff caps its rounds, which only the relay engine does. Use relay.")
    return choose_engine(team.engine, team.schedule, why_not_paired(senior, team.junior))[0]


def check_all_phases(senior: Model, team: TeamChoice, selection: Selection) -> None:
    """What handoff or legibility would refuse, found before hours of solo sampling."""
    check_team(senior, team)
    alone, together = Plan.make(selection, senior), Plan.make(selection, senior, team.junior)
    if together.context_tokens < alone.context_tokens:
        raise TandemError(
            f"{team.junior.name} has a context of {together.context_tokens} tokens and the senior gets "
            f"{alone.context_tokens}, so handoff cannot be set against solo. Run the phases one by one."
        )
    team.junior.prompt_ids([item.problem.messages for item in alone.items])


def handoff(
    target: Target, team: TeamChoice, selection: Selection, out: Path, machine: Hardware, solo_file: Path | None = None
) -> None:
    senior, junior = target.model, team.junior
    engine = check_team(senior, team)
    plan = Plan.make(selection, senior, junior)
    max_rounds = protocol.MAX_ROUNDS if team.schedule.name == "paragraph" else None
    settings = {"phase": "handoff", "model": senior.revision, "junior": junior.revision, **plan.settings()}
    settings |= {"schedule": asdict(team.schedule), "max_rounds": max_rounds}
    if results.is_done(out, settings):
        return
    if solo_file and (changed := unpaired(results.read_header(solo_file, "solo")["settings"], settings, "model")):
        raise TandemError(f"{solo_file} is not this model's solo result on these problems: {'; '.join(changed)}.")
    print(f"handoff: junior {junior.name}, schedule {team.schedule}, engine {engine}", flush=True)

    async def start(engines: LocalEngines) -> Writer:
        writer = await engines.team(senior, junior, team.schedule, engine)
        return replace(writer, max_turns=2 * max_rounds) if max_rounds and isinstance(writer, Relay) else writer

    with journal_for(out, settings) as journal:
        engines = _engines(plan, out, machine)
        asyncio.run(_sample(plan, senior, journal, start, engines, "handoff"))
        tallies = [scores.Tally.of(gen) for gen in _gens(plan, journal, senior, with_texts=False, with_masks=True)]
        cards = engines.cards[: max(1, len(engines.cards) // 2 * 2)] if engine == "relay" else engines.cards
        header = {"phase": "handoff", "senior": senior.name, "junior": junior.name} | _header(plan, journal, senior)
        header |= {
            "schedule": team.schedule.name,
            "max_rounds": max_rounds,
            "unfinished_chains": sum(tally.unfinished for tally in tallies),
            "authorship": scores.authorship(tallies),
            "same_vocab": senior.vocabulary_hash == junior.vocabulary_hash,
            "layout": f"{engine} on {f'{len(cards)} GPU(s)' if cards else 'CPU'}",
            "share_of_solo": share_of_solo(tallies, settings, solo_file or out.with_name("solo.json")),
            "settings": settings,
            "provenance": provenance(target.origin(), model=senior, junior=junior),
        }
        results.write_result(out, header, "gens", _gens(plan, journal, senior, with_masks=True))


def unpaired(one: dict[str, Any], other: dict[str, Any], *also: str) -> list[str]:
    return results.differences(*({key: settings.get(key) for key in (*PAIRING, *also)} for settings in (one, other)))


def share_of_solo(tallies: list[scores.Tally], settings: dict[str, Any], solo_file: Path) -> dict[str, Any] | None:
    if not solo_file.exists() or unpaired(
        results.read_header(solo_file)["settings"], settings | {"phase": "solo"}, "model", "phase"
    ):
        print(f"note: handoff as a share of solo is left empty, as {solo_file} is not a matching solo result.")
        return None
    return scores.share_of_solo(tallies, [scores.Tally.of(gen) for gen in results.read_entries(solo_file, "gens")])


def _engines(plan: Plan, out: Path, machine: Hardware) -> LocalEngines:
    return LocalEngines(out.with_suffix(".log"), plan.longest_text, machine.gpu_share, machine.single_gpu)


async def _sample(
    plan: Plan,
    model: Model,
    journal: Journal,
    start: Callable[[LocalEngines], Awaitable[Writer]],
    engines: LocalEngines,
    phase: str,
) -> None:
    keys = [(idx, sample) for idx in range(len(plan.items)) for sample in range(plan.selection.samples)]
    sampler = Sampler(model, plan.selection.reward)
    missing = [key for key in keys if key not in journal]
    if len(missing) < len(keys):
        print(f"{phase}: resuming with {len(keys) - len(missing)} of {len(keys)} samples saved", flush=True)
    for key in [key for key in keys if key in journal] if journal.needs_regrading else ():
        saved = journal[key]
        response = Response(
            saved["prompt_ids"],
            saved["seed"],
            saved["token_ids"],
            saved["senior_mask"],
            problem=plan.items[key[0]].problem,
            text=saved["text"],
        )
        journal.add(key, saved | _verdict(await sampler.grade(response)))
    if not missing:
        return
    with engines:
        writer = await start(engines)

        async def sample(key: Key) -> None:
            item, seed = plan.items[key[0]], rollout_seed(plan.selection.seed, 0, f"{phase}/{key[0]}", key[1])
            response = await sampler.attempt(writer, item.problem, item.prompt_ids, item.sampling, seed)
            journal.add(key, response.record() | _verdict(await sampler.grade(response)))

        await run_all(
            sample, missing, phase, len(keys), done=len(keys) - len(missing), at_once=engines.requests_at_once
        )


def _verdict(grade: Grade) -> dict[str, Any]:
    """A journal's `reward` is whether the sample was right."""
    return {"reward": grade.correct, "score": grade.reward, "reward_parts": grade.all_parts, "status": grade.status}


def _gens(
    plan: Plan, journal: Journal, model: Model, with_texts: bool = True, with_masks: bool = False
) -> Iterator[dict[str, Any]]:
    detailed = results.detailed_per_problem(len(plan.items)) if with_texts else 0
    for idx, item in enumerate(plan.items):
        samples = [journal[idx, sample] for sample in range(plan.selection.samples)]
        gen = {"set": item.set, "benchmark": item.benchmark, "idx": idx, "messages": item.problem.messages}
        gen |= {"gold": item.problem.answer, "prompt_ids": item.prompt_ids}
        columns = {"correct": "reward", "statuses": "status", "finish_reasons": "finish_reason", "seeds": "seed"}
        columns |= {"texts": "text", "token_ids": "token_ids"} | ({"senior_masks": "senior_mask"} if with_masks else {})
        if plan.selection.reward.function:
            columns |= {"rewards": "score", "reward_parts": "reward_parts"}
        gen |= {"problem": {name: getattr(item.problem, name) for name in results.PROBLEM_DETAILS}}
        gen |= {name: [sample[field] for sample in samples] for name, field in columns.items()}
        yield gen | {"token_lengths": [list(map(len, model.pieces(s["token_ids"]))) for s in samples[:detailed]]}


def _header(plan: Plan, journal: Journal, model: Model) -> dict[str, Any]:
    tallies, digest = [], hashlib.sha256()
    for gen in _gens(plan, journal, model, with_texts=False):
        tallies.append(scores.Tally.of(gen))
        digest.update(json.dumps([gen["messages"], gen["token_ids"]]).encode())
    return {
        "benchmarks": plan.benchmarks,
        "limit": plan.selection.limit,
        "n": plan.selection.samples,
        "n_problems": len(plan.items),
        "sampling": asdict(plan.sampling),
        "samples_sha256": digest.hexdigest(),
        **scores.summary(tallies),
    }
