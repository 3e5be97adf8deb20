"""Solo and handoff: sample each problem n times, grade, and write the result."""

import hashlib
import json
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tandem_rlvr.core import statistics
from tandem_rlvr.core.errors import TandemError, note, printable
from tandem_rlvr.core.interaction import Interaction, interaction_figures
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Grade, Response
from tandem_rlvr.data.reading import hub
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation import scores
from tandem_rlvr.evaluation.grader_failures import require_few_failures
from tandem_rlvr.evaluation.journal import Journal, journal_for
from tandem_rlvr.evaluation.partners.endpoint import Endpoint
from tandem_rlvr.evaluation.partners.pairing import Junior, Pairing
from tandem_rlvr.evaluation.partners.person import Person
from tandem_rlvr.evaluation.plan import Item, Plan, Selection
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.models.model import CONFIGS, Model
from tandem_rlvr.runs import results
from tandem_rlvr.sampling.cast import Cast, RunningModels
from tandem_rlvr.sampling.graded import plain_answer
from tandem_rlvr.sampling.local import JUNIOR, SENIOR, ModelToStart, running_apart
from tandem_rlvr.sampling.loop import StartModels, already_running, run_episodes
from tandem_rlvr.stack import hardware, versions
from tandem_rlvr.tasks.math import task as math

# What two results must share for their problems to be paired.
PAIRING = ("benchmarks", "problems_sha256", "sampling", "context_tokens", "grader", "environment")
NO_TEXTS = {"opening": "", "last_turn": ""}
OF_SENIOR = ("model", f"model_{CONFIGS}", "thinking")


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
        "commit": versions.commit(),
        "hardware": [gpu.name for gpu in hardware.usable_gpus()] or ["cpu"],
        "dtype": hardware.compute_dtype(hardware.device()),
        "models": {role: model.identity() for role, model in models.items()},
        "interval_method": statistics.METHOD,
        "hub_commits": hub.commits_read(),
        **target_origin,
    }


async def solo(
    target: Target, selection: Selection, out: Path, machine: Hardware, running: RunningModels | None = None
) -> None:
    """Write the result of the model alone. Its engines are started here, unless they are `running`."""
    model = target.model
    plan = Plan.make(selection, model)
    settings = {"phase": "solo", "model": model.revision, **plan.settings(), **configs(model=model)}
    if results.is_done(out, settings):
        return
    with journal_for(out, settings) as journal:
        start = partial(running_apart, _engines(plan, out, machine), {SENIOR: ModelToStart(model)}, selection.reward)
        await sample_graded(plan, journal, partial(plain_answer, (SENIOR,)), _unless(running, selection, start), "solo")
        header: results.Header = {"phase": "solo", "model": model.name, "vocabulary_sha256": model.vocabulary_hash}
        header |= summary_of(plan, journal)
        header |= {"settings": settings, "provenance": provenance(target.origin() | selection.isolation(), model=model)}
        results.write_result(out, header, "gens", gens_of(plan, journal, model))


async def handoff(
    target: Target,
    pairing: Pairing,
    selection: Selection,
    out: Path,
    machine: Hardware,
    solo_file: Path | None = None,
    running: RunningModels | None = None,
) -> None:
    """Write the result of the model in turns with a junior. Their engines start here, unless they are `running`."""
    senior, junior, in_text = pairing.senior, pairing.junior, pairing.engine == "text"
    plan = Plan.make(selection, *pairing.readers_of_ids)
    settings = {"phase": "handoff", "model": senior.revision, "junior": junior.revision, **plan.settings()}
    settings |= {"schedule": pairing.schedule.identity(), "max_rounds": pairing.max_rounds}
    settings |= ({"crosses": "text"} if in_text else {}) | configs(model=senior, junior=junior)
    if results.is_done(out, settings):
        return
    if solo_file and (changed := unpaired(results.read_header(solo_file, "solo")["settings"], settings, *OF_SENIOR)):
        raise TandemError(f"{solo_file} is not this model's solo result on these problems: {'; '.join(changed)}.")
    await pairing.require_ready(plan)
    how = "in text, and not token ids" if in_text else f"engine {pairing.engine}"
    print(printable(f"handoff: junior {junior.name}, schedule {pairing.schedule}, {how}"), flush=True)

    with journal_for(out, settings) as journal:
        engines = _engines(plan, out, machine)
        if isinstance(junior, Person):
            print(
                f"There are {sum(key not in journal for key in plan.keys)} answer(s) to write. Each is saved "
                "as it ends.",
                flush=True,
            )
        start = _unless(running, selection, partial(pairing.running, engines, plan))
        await sample_graded(plan, journal, partial(plain_answer, (SENIOR, JUNIOR)), start, "handoff")
        tallies = [scores.Tally.of(gen) for gen in gens_of(plan, journal, with_masks=True)]
        in_pairs = isinstance(junior, Model) and pairing.engine != "paired"
        gpus = engines.gpus[: max(1, len(engines.gpus) // 2 * 2)] if in_pairs else engines.gpus
        header = {"phase": "handoff", "senior": senior.name, "junior": junior.name} | summary_of(plan, journal)
        header |= {
            "schedule": pairing.schedule.identity()["name"],
            "crosses": "text" if in_text else "token ids",
            "max_rounds": pairing.max_rounds,
            "unfinished_chains": sum(tally.unfinished for tally in tallies),
            "authorship": scores.authorship(tallies),
            "same_vocab": isinstance(junior, Model) and senior.vocabulary_hash == junior.vocabulary_hash,
            "layout": f"{pairing.engine} on {f'{len(gpus)} GPU(s)' if gpus else 'CPU'}",
            "share_of_solo": share_of_solo(tallies, settings, solo_file or out.with_name("solo.json")),
            "settings": settings,
            "provenance": provenance(target.origin() | selection.isolation(), model=senior, junior=junior),
        }
        results.write_result(out, header, "gens", gens_of(plan, journal, senior, with_masks=True))
    if isinstance(junior, Endpoint) and junior.empty_replies:
        note(f"{junior.name} sent {junior.empty_replies} empty replies, and was asked again each time.")


def unpaired(one: dict[str, Any], other: dict[str, Any], *also: str) -> list[str]:
    return results.differences(*({key: settings.get(key) for key in (*PAIRING, *also)} for settings in (one, other)))


def share_of_solo(tallies: list[scores.Tally], settings: dict[str, Any], solo_file: Path) -> dict[str, Any] | None:
    if not solo_file.exists() or unpaired(
        results.read_header(solo_file)["settings"], settings | {"phase": "solo"}, *OF_SENIOR, "phase"
    ):
        print(f"note: handoff as a share of solo is left empty, as {solo_file} is not a matching solo result.")
        return None
    return scores.share_of_solo(tallies, [scores.Tally.of(gen) for gen in results.read_entries(solo_file, "gens")])


def _engines(plan: Plan, out: Path, machine: Hardware) -> LocalEngines:
    return LocalEngines(out.with_suffix(".log"), plan.longest_text, machine.gpu_share, machine.single_gpu)


def _unless(running: RunningModels | None, selection: Selection, start: StartModels) -> StartModels:
    return already_running(replace(running, judge=selection.reward)) if running else start


async def sample_graded(
    plan: Plan,
    journal: Journal,
    answer: Callable[[Cast], Awaitable[Response]],
    start: StartModels,
    phase: str,
    keeps_episodes: bool = False,
) -> None:
    """Fill the journal with a graded response for each sample.

    A saved one whose grade is out of date is graded again.
    """
    for key in [key for key in plan.keys if key in journal]:
        saved = journal[key]
        if journal.needs_regrading or saved["status"] in ("timeout", "error"):
            tokens = saved["prompt_ids"], saved["seed"], saved["token_ids"], saved["senior_mask"]
            response = Response(*tokens, problem=plan.items[key[0]].problem, text=saved["text"])
            response.interaction = Interaction.from_record(saved["interaction"]) if "interaction" in saved else None
            response.environment_mask, response.tokenizer = saved.get("environment_mask", []), plan.model
            journal[key] = saved | _verdict(await plan.selection.reward(response))

    async def play(cast: Cast) -> dict[str, Any]:
        response = await answer(cast)
        (grade,) = await cast.grade([response])
        episode = [{"role": each.role, "writers": each.writers, "text": each.text} for each in cast.responses]
        return response.record() | _verdict(grade) | ({"episode": episode} if keeps_episodes else {})

    await run_episodes(plan.keys, lambda key: plan.episode(key, phase, play), start, journal, phase)


def _verdict(grade: Grade) -> dict[str, Any]:
    """Return the keys of a journal's record that hold the grade. There `reward` says whether the sample was right."""
    verdict = {"reward": grade.correct, "score": grade.reward, "reward_parts": grade.all_parts}
    return verdict | {"status": grade.status, "detail": grade.detail}


def about_problem(idx: int, item: Item) -> dict[str, Any]:
    """Return the keys that an entry of `gens` opens with."""
    gen = {"set": item.set, "benchmark": item.benchmark, "idx": idx, "messages": item.problem.messages}
    details = {name: getattr(item.problem, name) for name in results.PROBLEM_DETAILS}
    return gen | {"gold": item.problem.answer, "prompt_ids": item.prompt_ids, "problem": details}


def problem_in(gen: Mapping[str, Any]) -> Problem:
    """Return the problem that an entry of `gens` is about."""
    return replace(math.problem(gen["set"], gen["idx"], gen["messages"], gen["gold"]), **gen["problem"])


def responses_in(gen: Mapping[str, Any], model: Model | None) -> list[Response]:
    """Return the samples of an entry of `gens` as responses, without their grades and log-probabilities."""
    problem, responses = problem_in(gen), []
    for number, (seed, ids, text) in enumerate(zip(gen["seeds"], gen["token_ids"], gen["texts"], strict=True)):
        response = Response([], seed, ids, [1] * len(ids), problem=problem, text=text, tokenizer=model)
        if "interactions" in gen:
            response.prompt_ids, response.environment_mask = gen["prompts"][number], gen["environment_masks"][number]
            response.interaction = Interaction.from_record(gen["interactions"][number])
            response.senior_mask = [1 - observed for observed in response.environment_mask]
        if "senior_masks" in gen:
            response.senior_mask = gen["senior_masks"][number]
        responses.append(response)
    return responses


def gens_of(
    plan: Plan, journal: Journal, model: Model | None = None, with_masks: bool = False
) -> Iterator[dict[str, Any]]:
    """Yield the entries of a result's `gens`. With the `model`, the first samples also get the length of each token."""
    detailed = results.detailed_per_problem(len(plan.items))
    for idx, item in enumerate(plan.items):
        samples = [journal[idx, sample] for sample in range(plan.selection.samples)]
        columns = {"correct": "reward", "statuses": "status", "finish_reasons": "finish_reason", "seeds": "seed"}
        columns |= {"texts": "text", "token_ids": "token_ids"} | ({"senior_masks": "senior_mask"} if with_masks else {})
        columns |= {"episodes": "episode"} if "episode" in samples[0] else {}
        if all("interaction" in sample for sample in samples):
            columns |= {"prompts": "prompt_ids", "environment_masks": "environment_mask", "interactions": "interaction"}
        if plan.selection.has_own_judge or "episode" in samples[0]:
            columns |= {"rewards": "score", "reward_parts": "reward_parts"}
        if item.problem.task != "math":
            columns |= {"details": "detail", "reward_parts": "reward_parts"}
        gen = about_problem(idx, item) | {
            name: [sample[field] for sample in samples] for name, field in columns.items()
        }
        yield gen | {
            "token_lengths": [list(map(len, model.pieces(s["token_ids"]))) for s in samples[:detailed] if model]
        }


def summary_of(plan: Plan, journal: Journal) -> dict[str, Any]:
    """Return the figures of a result's header. Raise TandemError if the grader failed too often for them to stand."""
    tallies, digest, interactions = [], hashlib.sha256(), []
    for gen in gens_of(plan, journal):
        # The texts are left behind, so that memory does not grow with them.
        interactions += [Interaction.from_record(each | NO_TEXTS) for each in gen.get("interactions", ())]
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
    } | ({"interaction": interaction_figures(interactions)} if interactions else {})
    require_few_failures(header)
    return header
