"""Writing verify.json and first_error.json: one greedy verification of each solution, resumably."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from tandem_rlvr import Cast, Problem, Sampling, TandemError
from tandem_rlvr.core.errors import printable
from tandem_rlvr.core.files import sha256_of
from tandem_rlvr.core.writing.generation import CONTEXT_MARGIN
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation.journal import Journal, Key, journal_for
from tandem_rlvr.evaluation.sampled import Hardware, configs, provenance
from tandem_rlvr.evaluation.targets import ORIGIN, Target
from tandem_rlvr.models.model import ANY_CHAT, Model
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.runs import results
from tandem_rlvr.sampling.cast import RunningModels, Seeds
from tandem_rlvr.sampling.local import ModelToStart, running_apart
from tandem_rlvr.sampling.loop import EpisodeToRun, run_episodes
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.tasks.math.task import question_of

from .. import steps
from . import figures
from .labelled_steps import LabelledSolution

JUDGE = "judge"  # the one role of these episodes
MAX_TOKENS = 4096  # of a verification, as in Tango
Gen = dict[str, Any]


@dataclass(frozen=True)
class StepVerifier:
    model: Model
    max_tokens: int = MAX_TOKENS


async def verify(solo_file: Path, verifier: StepVerifier, out: Path, machine: Hardware) -> None:
    """Have the verifier judge the solutions of a solo result. The truth is whether their answers were right."""
    solo, gens = results.read_header(solo_file, "solo"), _solutions_of(solo_file)
    if not any(solution["step_spans"] for gen in gens for solution in gen["solutions"]):
        raise TandemError(f"No solution in {solo_file} has a <step>, so there are no steps to verify.")
    settings = {key: solo["settings"][key] for key in ("model", "problems_sha256")}
    origin = {key: solo["provenance"][key] for key in ORIGIN if key in solo["provenance"]}
    header = {key: solo[key] for key in ("model", "grader_timeouts", "grader_errors")}
    await _judge("verify", gens, verifier, out, machine, settings, header, origin)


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
    header |= figures.summary(list(map(figures.counts_of, judged)), "verify")
    header["settings"]["solutions_sha256"] = sha256_of(gens)
    results.write_result(out, header, "gens", judged)


async def first_error(
    target: Target, labelled: Sequence[LabelledSolution], verifier: StepVerifier, out: Path, machine: Hardware
) -> None:
    gens = [
        {"benchmark": each.subset, "idx": idx, "messages": [{"role": "user", "content": each.problem}], "gold": ""}
        | {"solutions": [_in_tags(each)]}
        for idx, each in enumerate(labelled)
    ]
    settings = {"model": target.model.revision, "problems_sha256": sha256_of(gens)}
    await _judge("first_error", gens, verifier, out, machine, settings, {"model": target.model.name}, target.origin())


def _in_tags(labelled: LabelledSolution) -> dict[str, Any]:
    """Put a labelled solution in tags. Its steps' spans come from their lengths, as a step may itself mention tags."""
    text = steps.solution_of(labelled.steps, labelled.stated_answer or final_answer("\n".join(labelled.steps)))
    starts = accumulate((len(f"<step>{step}</step>\n") for step in labelled.steps), initial=text.index("<step>"))
    spans = [(start, end - 1) for start, end in pairwise(starts)]
    return {"text": text, "step_spans": spans, "correct": labelled.is_right, "first_error": labelled.first_error}


async def _judge(
    phase: str,
    gens: list[Gen],
    verifier: StepVerifier,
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
    as_shown = model.tokenizer.apply_chat_template(steps.to_verify("", "", 0), tokenize=False)
    settings |= {"sampling": asdict(sampling), "prompts": sha256_of([{"role": "user", "content": as_shown}])}
    settings |= {"stop_at": model.stop_at} if model.stop_at else {}
    settings |= {"template_sha256": sha256_of(model.prompt_ids([ANY_CHAT])), "solutions_sha256": sha256_of(gens)}
    if results.is_done(out, settings):
        return
    print(printable(f"{phase}: verifier {model.name}"), flush=True)
    with journal_for(out, settings) as journal:
        await _sample(phase, gens, model, sampling, journal, out.with_suffix(".log"), machine)
        header = {"phase": phase, **header, "verifier": model.name, "benchmarks": benchmarks, "n_problems": len(gens)}
        header |= {"sampling": asdict(sampling)} | figures.summary(
            list(map(figures.counts_of, _read(gens, journal))), phase
        )
        header |= {"settings": settings, "provenance": provenance(origin, verifier=model)}
        results.write_result(out, header, "gens", _read(gens, journal))


def _chat(gen: Gen, number: int) -> Any:
    solution = gen["solutions"][number]
    return steps.to_verify(question_of(gen["messages"]), solution["text"], len(solution["step_spans"]))


async def _sample(
    phase: str, gens: list[Gen], model: Model, sampling: Sampling, journal: Journal, log: Path, machine: Hardware
) -> None:
    keys = [(gen["idx"], number) for gen in gens for number in range(len(gen["solutions"]))]

    def start() -> AbstractAsyncContextManager[RunningModels]:
        longest = max(len(model.prompt_ids([_chat(gens[idx], number)])[0]) for idx, number in keys)
        needed = longest + sampling.max_tokens + CONTEXT_MARGIN
        context = min(needed, model.context_tokens)
        engines = LocalEngines(log, context, machine.gpu_share, machine.single_gpu)
        return running_apart(engines, {JUDGE: ModelToStart(model, context_tokens=context)}, Reward())

    async def play(cast: Cast) -> dict[str, Any]:
        return {"verification": next((each.text for each in await cast.write(JUDGE)), None)}

    def episode_for(key: Key) -> EpisodeToRun:
        return EpisodeToRun(
            Problem("", key[0], _chat(gens[key[0]], key[1]), "", ""), Seeds.of_one_sample(0), sampling, play
        )

    await run_episodes(keys, episode_for, start, journal, phase)


def _read(gens: list[Gen], journal: Journal) -> Iterator[Gen]:
    for gen in gens:
        solutions = []
        for number, solution in enumerate(gen["solutions"]):
            text = journal[gen["idx"], number]["verification"]
            found = steps.Verification.read(text or "", solution["text"], len(solution["step_spans"]))
            solutions.append(solution | {"verification": text} | asdict(found))
        yield gen | {"solutions": solutions}
