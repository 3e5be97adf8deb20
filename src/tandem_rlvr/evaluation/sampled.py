"""Solo and handoff: sample each problem n times, grade, and write the result."""

import asyncio
import hashlib
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tandem_rlvr.core import statistics
from tandem_rlvr.core.errors import TandemError, note, printable
from tandem_rlvr.core.jobs import run_all
from tandem_rlvr.core.responses import Grade, Response, Sampler
from tandem_rlvr.core.seeds import rollout_seed
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.rollout import Writer
from tandem_rlvr.core.writing.writers import Solo
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation import results, scores
from tandem_rlvr.evaluation.grader_failures import require_few_failures
from tandem_rlvr.evaluation.journal import Journal, Key, journal_for
from tandem_rlvr.evaluation.partners.endpoint import Endpoint
from tandem_rlvr.evaluation.partners.person import Person
from tandem_rlvr.evaluation.partners.team import Junior, Team
from tandem_rlvr.evaluation.plan import Item, Plan, Selection
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.models.model import CONFIGS, Model
from tandem_rlvr.stack import hardware, versions
from tandem_rlvr.tasks.reading import hub

# What two results must share for their problems to be paired.
PAIRING = ("benchmarks", "arithmetic_edition", "problems_sha256", "sampling", "context_tokens", "grader")
SENIOR = ("model", f"model_{CONFIGS}", "thinking")


@dataclass(frozen=True)
class Hardware:
    gpu_share: float | None = None
    single_gpu: bool = False


def configs(**models: Junior | None) -> dict[str, str]:
    """Return the settings that stand for the configuration files of these models. A Hub commit covers its own."""
    local = {role: each.configs_hash for role, each in models.items() if isinstance(each, Model)}
    return {f"{role}_{CONFIGS}": digest for role, digest in local.items() if digest}


def provenance(target_origin: dict[str, Any], **models: Junior) -> dict[str, Any]:
    return {
        "finished": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "versions": versions.versions(),
        "hardware": [gpu.name for gpu in hardware.usable_gpus()] or ["cpu"],
        "dtype": hardware.compute_dtype(hardware.device()),
        "models": {role: model.identity() for role, model in models.items()},
        "interval_method": statistics.METHOD,
        "hub_commits": hub.commits_read(),
        **target_origin,
    }


def solo(target: Target, selection: Selection, out: Path, machine: Hardware) -> None:
    model = target.model
    plan = Plan.make(selection, model)
    settings = {"phase": "solo", "model": model.revision, **plan.settings(), **configs(model=model)}
    if results.is_done(out, settings):
        return

    @asynccontextmanager
    async def start(engines: LocalEngines, plan: Plan) -> AsyncIterator[Writer]:
        yield Solo(Replicas(await engines.replicas(model)))

    with journal_for(out, settings) as journal:
        asyncio.run(_sample(plan, model, journal, start, _engines(plan, out, machine), "solo"))
        header: results.Header = {"phase": "solo", "model": model.name, "vocabulary_sha256": model.vocabulary_hash}
        header |= _header(plan, journal, model)
        header |= {"settings": settings, "provenance": provenance(target.origin() | selection.isolation(), model=model)}
        results.write_result(out, header, "gens", _gens(plan, journal, model))


def handoff(
    target: Target, team: Team, selection: Selection, out: Path, machine: Hardware, solo_file: Path | None = None
) -> None:
    senior, junior, in_text = team.senior, team.junior, team.engine == "text"
    plan = Plan.make(selection, *team.readers_of_ids)
    settings = {"phase": "handoff", "model": senior.revision, "junior": junior.revision, **plan.settings()}
    settings |= {"schedule": team.schedule.identity(), "max_rounds": team.max_rounds}
    settings |= ({"crosses": "text"} if in_text else {}) | configs(model=senior, junior=junior)
    if results.is_done(out, settings):
        return
    if solo_file and (changed := unpaired(results.read_header(solo_file, "solo")["settings"], settings, *SENIOR)):
        raise TandemError(f"{solo_file} is not this model's solo result on these problems: {'; '.join(changed)}.")
    team.require_ready(plan)
    how = "in text, and not token ids" if in_text else f"engine {team.engine}"
    print(printable(f"handoff: junior {junior.name}, schedule {team.schedule}, {how}"), flush=True)

    with journal_for(out, settings) as journal:
        engines = _engines(plan, out, machine)
        asyncio.run(_sample(plan, senior, journal, team.writer, engines, "handoff", isinstance(junior, Person)))
        tallies = [scores.Tally.of(gen) for gen in _gens(plan, journal, senior, with_texts=False, with_masks=True)]
        in_pairs = isinstance(junior, Model) and team.engine != "paired"
        cards = engines.cards[: max(1, len(engines.cards) // 2 * 2)] if in_pairs else engines.cards
        header = {"phase": "handoff", "senior": senior.name, "junior": junior.name} | _header(plan, journal, senior)
        header |= {
            "schedule": team.schedule.identity()["name"],
            "crosses": "text" if in_text else "token ids",
            "max_rounds": team.max_rounds,
            "unfinished_chains": sum(tally.unfinished for tally in tallies),
            "authorship": scores.authorship(tallies),
            "same_vocab": isinstance(junior, Model) and senior.vocabulary_hash == junior.vocabulary_hash,
            "layout": f"{team.engine} on {f'{len(cards)} GPU(s)' if cards else 'CPU'}",
            "share_of_solo": share_of_solo(tallies, settings, solo_file or out.with_name("solo.json")),
            "settings": settings,
            "provenance": provenance(target.origin() | selection.isolation(), model=senior, junior=junior),
        }
        results.write_result(out, header, "gens", _gens(plan, journal, senior, with_masks=True))
    if isinstance(junior, Endpoint) and junior.empty_replies:
        note(f"{junior.name} sent {junior.empty_replies} empty replies, and was asked again each time.")


def unpaired(one: dict[str, Any], other: dict[str, Any], *also: str) -> list[str]:
    return results.differences(*({key: settings.get(key) for key in (*PAIRING, *also)} for settings in (one, other)))


def share_of_solo(tallies: list[scores.Tally], settings: dict[str, Any], solo_file: Path) -> dict[str, Any] | None:
    if not solo_file.exists() or unpaired(
        results.read_header(solo_file)["settings"], settings | {"phase": "solo"}, *SENIOR, "phase"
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
    start: Callable[[LocalEngines, Plan], AbstractAsyncContextManager[Writer]],
    engines: LocalEngines,
    phase: str,
    with_person: bool = False,
) -> None:
    keys, missing = plan.keys, journal.missing(plan.keys, phase)
    sampler = Sampler(model, plan.selection.reward)
    for key in [key for key in keys if key in journal]:
        saved = journal[key]
        if not journal.needs_regrading and saved["status"] not in ("timeout", "error"):
            continue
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

    async def sample(writer: Writer, key: Key) -> None:
        item, seed = plan.items[key[0]], rollout_seed(plan.selection.seed, 0, f"{phase}/{key[0]}", key[1])
        response = await sampler.attempt(writer, item.problem, item.prompt_ids, item.sampling, seed)
        journal.add(key, response.record() | _verdict(await sampler.grade(response)))

    if with_person:
        print(f"There are {len(missing)} answer(s) to write. Each is saved as it ends.", flush=True)
    with engines:
        async with start(engines, plan) as writer:
            at_once, done = 1 if with_person else engines.requests_at_once, len(keys) - len(missing)
            await run_all(partial(sample, writer), missing, phase, len(keys), done, at_once=at_once, quiet=with_person)


def _verdict(grade: Grade) -> dict[str, Any]:
    """A journal's `reward` is whether the sample was right."""
    verdict = {"reward": grade.correct, "score": grade.reward, "reward_parts": grade.all_parts}
    return verdict | {"status": grade.status, "detail": grade.detail}


def about_problem(idx: int, item: Item) -> dict[str, Any]:
    """How an entry of `gens` opens."""
    gen = {"set": item.set, "benchmark": item.benchmark, "idx": idx, "messages": item.problem.messages}
    details = {name: getattr(item.problem, name) for name in results.PROBLEM_DETAILS}
    return gen | {"gold": item.problem.answer, "prompt_ids": item.prompt_ids, "problem": details}


def _gens(
    plan: Plan, journal: Journal, model: Model, with_texts: bool = True, with_masks: bool = False
) -> Iterator[dict[str, Any]]:
    detailed = results.detailed_per_problem(len(plan.items)) if with_texts else 0
    for idx, item in enumerate(plan.items):
        samples = [journal[idx, sample] for sample in range(plan.selection.samples)]
        columns = {"correct": "reward", "statuses": "status", "finish_reasons": "finish_reason", "seeds": "seed"}
        columns |= {"texts": "text", "token_ids": "token_ids"} | ({"senior_masks": "senior_mask"} if with_masks else {})
        if plan.selection.reward.function:
            columns |= {"rewards": "score", "reward_parts": "reward_parts"}
        if item.problem.task != "math":
            columns |= {"details": "detail", "reward_parts": "reward_parts"}
        gen = about_problem(idx, item) | {
            name: [sample[field] for sample in samples] for name, field in columns.items()
        }
        yield gen | {"token_lengths": [list(map(len, model.pieces(s["token_ids"]))) for s in samples[:detailed]]}


def _header(plan: Plan, journal: Journal, model: Model) -> dict[str, Any]:
    tallies, digest = [], hashlib.sha256()
    for gen in _gens(plan, journal, model, with_texts=False):
        tallies.append(scores.Tally.of(gen))
        digest.update(json.dumps([gen["messages"], gen["token_ids"]]).encode())
    header = {
        "benchmarks": plan.benchmarks,
        "overlap": plan.selection.overlap,
        "limit": plan.selection.limit,
        "n": plan.selection.samples,
        "n_problems": len(plan.items),
        "sampling": asdict(plan.sampling),
        "samples_sha256": digest.hexdigest(),
        **scores.summary(tallies),
    }
    require_few_failures(header)
    return header
