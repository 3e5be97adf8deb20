"""The code task: an instruction to fence the program, and the judge."""

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.tasks.code.extract import program_block
from tandem_rlvr.tasks.code.judge import BrokenTests, identity, judge
from tandem_rlvr.tasks.code.sandbox.pool import Pool, shared_pool
from tandem_rlvr.tasks.code.tests import Tests
from tandem_rlvr.tasks.verdict import Verdict

__all__ = ["answer_span", "identity", "question_of", "shown_gold", "verify", "with_instruction", "worked"]

FUNCTION = "\n\nAnswer with the whole solution in one ```python code block."
SCRIPT = f"\n\nWrite a Python program that reads standard input and prints its answer. {FUNCTION.strip()}"
ASKS_FOR_A_FENCE = ("```python\n#", "```python code", "code block", "backticks")


def with_instruction(question: str, tests: Tests) -> str:
    if any(phrase in question for phrase in ASKS_FOR_A_FENCE):
        return question
    return question + (FUNCTION if tests.functions else SCRIPT)


def question_of(messages: Messages) -> str:
    return messages[-1]["content"].removesuffix(SCRIPT).removesuffix(FUNCTION).strip()


def answer_span(problem: Problem, text: str) -> tuple[int, int] | None:
    block = program_block(text, Tests.from_json(problem.answer).functions)
    return block.span if block else None


def shown_gold(answer: str) -> str:
    tests = Tests.from_json(answer)
    return f"{len(tests)} test(s), {len(tests.held_out)} held out"


def verify(problem: Problem, text: str, pool: Pool | None = None) -> Verdict:
    tests = Tests.from_json(problem.answer)
    if not (block := program_block(text, tests.functions)):
        return Verdict(False, "no_code", parts={"held_out": 0.0} if tests.held_out else {})
    try:
        return judge(block.content, tests, pool or shared_pool())
    except BrokenTests as error:
        raise TandemError(f"infrastructure_error: on {problem.place or problem.id}, {error}") from error


def worked(problem: Problem) -> str | None:
    text = f"````python\n{(problem.reference or '').strip()}\n````"
    text = text if text.count("```") > 2 else text[1:-1]
    return text if verify(problem, text).correct else None
