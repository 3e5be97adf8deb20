"""Finding what is wrong with a training set: conflicts, failing references, long prompts and benchmark problems."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tqdm import tqdm

from tandem_rlvr.core.problem import Problem
from tandem_rlvr.data.sets.twins import twins
from tandem_rlvr.models.model import Model
from tandem_rlvr.tasks.code.judge import BrokenTests, judge
from tandem_rlvr.tasks.code.sandbox.pool import shared_pool
from tandem_rlvr.tasks.code.tests import Tests
from tandem_rlvr.tasks.math.grading.grader import grade

TEMPLATE_BYTES = 400  # a generous bound on what a chat template adds


@dataclass(frozen=True)
class Finding:
    positions: list[int]  # in the list that was checked
    message: str


def repeats(problems: Sequence[Problem]) -> list[list[int]]:
    """Return, for each problem that occurs more than once, the positions at which it does. White space is ignored."""
    positions = defaultdict(list)
    for position, problem in enumerate(problems):
        positions[problem.key].append(position)
    return [group for group in positions.values() if len(group) > 1]


def conflicts(problems: Sequence[Problem]) -> list[Finding]:
    findings = []
    for group in repeats(problems):
        first, *others = {problems[position].answer: problems[position] for position in group}.values()
        if first.task == "math" and not all(same_answer(other, first) for other in others):
            findings.append(Finding(group, "; ".join(f"{problems[p].place}: {problems[p].answer}" for p in group[:8])))
    return findings


def same_answer(one: Problem, other: Problem) -> bool:
    if one.task == other.task == "math":
        return grade(rf"\boxed{{{one.answer}}}", other.answer).correct
    return one.answer == other.answer


def failing_references(problems: Sequence[Problem]) -> list[Finding]:
    """Return the code problems whose own solution does not pass.

    Their tests may be wrong, or their limits too tight.
    """
    positions = [p for p, problem in enumerate(problems) if problem.task == "code" and problem.reference]
    if not positions:
        return []
    pool = shared_pool()

    def fault(position: int) -> str:
        problem = problems[position]
        try:
            verdict = judge(problem.reference or "", Tests.from_json(problem.answer), pool)
        except BrokenTests as error:
            return str(error)
        return "" if verdict.correct else f"{verdict.status}, {verdict.detail}"

    with ThreadPoolExecutor(pool.size) as threads:
        faults = tqdm(threads.map(fault, positions), "references", len(positions), delay=10)
        return [Finding([p], f"{problems[p].place}: {why}") for p, why in zip(positions, faults, strict=True) if why]


def most_tokens(problem: Problem) -> int:
    """Return an upper bound on the tokens of the problem's prompt, from the fact that a token is at least one byte."""
    return sum(len(message["content"].encode()) + TEMPLATE_BYTES for message in problem.messages)


def overlong(
    problems: Sequence[Problem], find_model: Callable[[], Model], max_tokens: int, template: str | None = None
) -> list[Finding]:
    """Return the problems whose prompt is over `max_tokens`. The model is loaded only if some prompt may be."""
    room = max_tokens - len((template or "").encode())  # a recipe's template may hold a whole worked example
    suspects = [position for position, problem in enumerate(problems) if most_tokens(problem) > room]
    if not suspects:
        return []
    model, findings = find_model(), []
    for start in range(0, len(suspects), 1000):
        batch = suspects[start : start + 1000]
        for position, ids in zip(batch, model.prompt_ids([problems[p].messages for p in batch]), strict=True):
            if len(ids) > max_tokens:
                findings.append(Finding([position], f"{problems[position].place}: {len(ids)} tokens"))
    return findings


def near_duplicates(problems: Sequence[Problem], benchmarks: Sequence[Problem]) -> list[Finding]:
    findings = []
    for position, twin, similarity in twins(problems, benchmarks):
        problem = problems[position]
        answers = "same answer" if same_answer(problem, twin) else "another answer"
        message = f"{problem.place}: {twin.source} {twin.place} (similarity {similarity:.2f}, {answers})"
        findings.append(Finding([position], message))
    return findings
