"""`tandem eval verify` and `first-error`: one greedy verification of each solution, resumably."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.files import sha256_of
from tandem_rlvr.core.jobs import run_all
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Sampler
from tandem_rlvr.core.speaker import CONTEXT_MARGIN, Speaker
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.writers import Solo
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation import results
from tandem_rlvr.evaluation.journal import Journal, Key, journal_for
from tandem_rlvr.evaluation.sampled import Hardware, configs, provenance
from tandem_rlvr.evaluation.targets import ORIGIN, Target
from tandem_rlvr.evaluation.verdicts import figures
from tandem_rlvr.models.model import ANY_CHAT, Model
from tandem_rlvr.tasks.math import steps
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.tasks.math.task import question_of
from tandem_rlvr.tasks.reading.labelled_steps import LabelledSolution
from tandem_rlvr.tasks.rewards import Reward

MAX_TOKENS = 4096  # of a verification, as in Tango
Gen = dict[str, Any]


@dataclass(frozen=True)
class Verifier:
    model: Model
    max_tokens: int = MAX_TOKENS


def verify(solo_file: Path, verifier: Verifier, out: Path, machine: Hardware) -> None:
    """The solutions are those of a solo result, and the truth is whether their answers were right."""
    solo, gens = results.read_header(solo_file, "solo"), _solutions_of(solo_file)
    if not any(solution["step_spans"] for gen in gens for solution in gen["solutions"]):
        raise TandemError(f"No solution in {solo_file} has a <step>, so there are no steps to verify.")
    settings = {key: solo["settings"][key] for key in ("model", "problems_sha256")}
    origin = {key: solo["provenance"][key] for key in ORIGIN if key in solo["provenance"]}
    header = {key: solo[key] for key in ("model", "grader_timeouts", "grader_errors")}
    _judge("verify", gens, verifier, out, machine, settings, header, origin)


def _solutions_of(solo_file: Path) -> list[Gen]:
    gens = []
    for gen in results.read_entries(solo_file, "gens"):
        if results.task_in(gen) != "math":
            raise TandemError(f"verify asks for maths, and {gen['benchmark']} has {results.task_in(gen)} problems.")
        solutions = [
            {"text": text, "step_spans": steps.step_spans(text), "correct": correct}
            for text, correct in zip(gen["texts"], gen["correct"], strict=True)
        ]
        gens.append({key: gen[key] for key in ("benchmark", "idx", "messages", "gold")} | {"solutions": solutions})
    return gens


def follow_regraded(solo_file: Path, out: Path) -> None:
    """Give a verify result the truth that its solo result has now. The verifications stay as they are."""
    solo, header, gens = results.read_header(solo_file), results.read_header(out, "verify"), _solutions_of(solo_file)
    judged = list(results.read_entries(out, "gens"))
    theirs, ours = ([each for gen in some for each in gen["solutions"]] for some in (gens, judged))
    if [each["text"] for each in theirs] != [each["text"] for each in ours]:
        raise TandemError(f"{out} judged other solutions than those of {solo_file}, so it cannot follow them.")
    for solution, regraded in zip(ours, theirs, strict=True):
        solution["correct"] = regraded["correct"]
    header |= {key: solo[key] for key in ("grader_timeouts", "grader_errors")}
    header |= figures.summary(list(map(figures.tally, judged)), "verify")
    header["settings"]["solutions_sha256"] = sha256_of(gens)
    results.write_result(out, header, "gens", judged)


def first_error(
    target: Target, labelled: Sequence[LabelledSolution], verifier: Verifier, out: Path, machine: Hardware
) -> None:
    gens = [
        {"benchmark": each.subset, "idx": idx, "messages": [{"role": "user", "content": each.problem}], "gold": ""}
        | {"solutions": [_in_tags(each)]}
        for idx, each in enumerate(labelled)
    ]
    settings = {"model": target.model.revision, "problems_sha256": sha256_of(gens)}
    _judge("first_error", gens, verifier, out, machine, settings, {"model": target.model.name}, target.origin())


def _in_tags(labelled: LabelledSolution) -> dict[str, Any]:
    """The spans come from the lengths, as a step may itself speak of tags."""
    text = steps.solution_of(labelled.steps, labelled.stated_answer or final_answer("\n".join(labelled.steps)))
    starts = accumulate((len(f"<step>{step}</step>\n") for step in labelled.steps), initial=text.index("<step>"))
    spans = [(start, end - 1) for start, end in pairwise(starts)]
    return {"text": text, "step_spans": spans, "correct": labelled.is_right, "first_error": labelled.first_error}


def _judge(
    phase: str,
    gens: list[Gen],
    verifier: Verifier,
    out: Path,
    machine: Hardware,
    settings: dict[str, Any],
    header: results.Header,
    origin: dict[str, Any],
) -> None:
    model, sampling = verifier.model, Sampling(0.0, max_tokens=verifier.max_tokens)
    benchmarks = list(dict.fromkeys(gen["benchmark"] for gen in gens))
    settings = {"phase": phase, **settings, "verifier": model.revision, "benchmarks": benchmarks}
    settings |= configs(verifier=model)
    settings |= {"sampling": asdict(sampling), "prompts": sha256_of(steps.to_verify("", "", 0))}
    settings |= {"template_sha256": sha256_of(model.prompt_ids([ANY_CHAT])), "solutions_sha256": sha256_of(gens)}
    if results.is_done(out, settings):
        return
    print(printable(f"{phase}: verifier {model.name}"), flush=True)
    with journal_for(out, settings) as journal:
        keys = [(gen["idx"], number) for gen in gens for number in range(len(gen["solutions"]))]
        if missing := journal.missing(keys, phase):
            longest = max(len(model.prompt_ids([_chat(gens[idx], number)])[0]) for idx, number in missing)
            needed = longest + sampling.max_tokens + CONTEXT_MARGIN
            context = min(needed, model.config.get("max_position_embeddings", needed))
            engines = LocalEngines(out.with_suffix(".log"), context, machine.gpu_share, machine.single_gpu)
            asyncio.run(_sample(gens, missing, len(keys), model, sampling, journal, engines))
        header = {"phase": phase, **header, "verifier": model.name, "benchmarks": benchmarks, "n_problems": len(gens)}
        header |= {"sampling": asdict(sampling)} | figures.summary(
            list(map(figures.tally, _read(gens, journal))), phase
        )
        header |= {"settings": settings, "provenance": provenance(origin, verifier=model)}
        results.write_result(out, header, "gens", _read(gens, journal))


def _chat(gen: Gen, number: int) -> Any:
    solution = gen["solutions"][number]
    return steps.to_verify(question_of(gen["messages"]), solution["text"], len(solution["step_spans"]))


async def _sample(
    gens: list[Gen],
    keys: list[Key],
    total: int,
    model: Model,
    sampling: Sampling,
    journal: Journal,
    engines: LocalEngines,
) -> None:
    async def one(speaker: Speaker, key: Key) -> None:
        chat = _chat(gens[key[0]], key[1])
        found = await speaker.answer(Problem("", key[0], chat, "", ""), chat, sampling, seed=0)
        journal.add(key, {"verification": found and found.text})

    with engines:
        speaker = Speaker(
            Sampler(model, Reward()), Solo(Replicas(await engines.replicas(model))), engines.context_tokens
        )
        await run_all(partial(one, speaker), keys, "verify", total, total - len(keys), at_once=engines.requests_at_once)


def _read(gens: list[Gen], journal: Journal) -> Iterator[Gen]:
    for gen in gens:
        solutions = []
        for number, solution in enumerate(gen["solutions"]):
            text = journal[gen["idx"], number]["verification"]
            found = steps.Verification.read(text or "", solution["text"], len(solution["step_spans"]))
            solutions.append(solution | {"verification": text} | asdict(found))
        yield gen | {"solutions": solutions}
