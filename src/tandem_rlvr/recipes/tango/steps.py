"""Solutions in tagged steps, and verifications with a verdict on each, as RL Tango asks for them and reads them."""

import json
import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from string import Template

from tandem_rlvr import MATH_INSTRUCTION, Messages, Response

STEP = re.compile(r"<step>(.*?)</step>", re.DOTALL)
ANSWER = re.compile(r"<answer>(.*?)</answer>", re.DOTALL)
BOXED_ANSWER = re.compile(r"\\boxed\{\s*\S.*\}", re.DOTALL)
VERDICT = r"\\box(?:ed)?\{\s*(CORRECT|INCORRECT)\s*\}\.?\s*"
LAST_VERDICT = re.compile(rf"{VERDICT}\Z", re.IGNORECASE)
FINAL_VERDICT = re.compile(rf"<final_verification>\s*{VERDICT}</final_verification>", re.IGNORECASE)
ENTRIES = re.compile(r"<step_verification>(.*?)</step_verification>", re.DOTALL)
TWO_BLOCKS = re.compile(rf"{ENTRIES.pattern}\s*<final_verification>[^<]*</final_verification>", re.DOTALL)
BOXES = {True: r"\boxed{CORRECT}", False: r"\boxed{INCORRECT}"}
WELL_FORMED = 0.6  # a solution's format score, from which its verifier is held to its number of steps


def solution_of(steps: Sequence[str], answer: str | None) -> str:
    thoughts = "".join(f"<step>{step}</step>\n" for step in steps)
    return f"<think>\n{thoughts}</think>" + ("" if answer is None else f"\n<answer>\\boxed{{{answer}}}</answer>")


def verification_of(analyses: Sequence[str], verdicts: Sequence[bool]) -> str:
    entries = "".join(f"<step>{text} {BOXES[said]}</step>\n" for text, said in zip(analyses, verdicts, strict=True))
    final = f"<final_verification>{BOXES[all(verdicts)]}</final_verification>"
    return f"<step_verification>\n{entries}</step_verification>\n{final}"


_QUESTION = "A crate holds 6 rows of 7 pears, and 5 pears are sold. How many are left?"
_STEPS = ("The crate holds 6 * 7 = 42 pears.", "Selling 5 leaves 42 - 5 pears.", "42 - 5 = 37.")
_CHECKS = ("Six sevens are 42.", "What is sold is taken away.", "42 - 5 is 37, and not 38.")
BEFORE_PROBLEM, BEFORE_SOLUTION = "Problem:\n", "\n\nSolution:\n"
BEFORE_COUNT, BEFORE_VERIFICATION = "\n\nNumber of steps: ", "\n\nVerification:\n"
TO_SOLVE = (
    "Solve the problem. Reason inside <think> and </think>, with each step between <step> and </step>. Then give "
    "only \\boxed{your final answer} between <answer> and </answer>. Write nothing else.\n\n"
    f"{BEFORE_PROBLEM}{_QUESTION}{BEFORE_SOLUTION}{solution_of(_STEPS, '37')}\n\n"
)
TO_VERIFY = (
    "Check the solution. Inside <step_verification> and </step_verification>, write one entry for each of its steps, "
    f"between <step> and </step>: an analysis in your own words that ends with {BOXES[True]} or {BOXES[False]}. Then "
    "judge the whole solution with one such box between <final_verification> and </final_verification>. That last "
    "verdict covers the final answer, and is CORRECT only if that is right. Write nothing else.\n\n"
    f"{BEFORE_PROBLEM}{_QUESTION}{BEFORE_SOLUTION}{solution_of([*_STEPS[:2], '42 - 5 = 38.'], '38')}"
    f"{BEFORE_COUNT}3{BEFORE_VERIFICATION}{verification_of(_CHECKS, [True, True, False])}\n\n"
)
# Both models complete plain text. As chat templates, these prompts go with a model's saves into any evaluation.
GENERATOR_TEMPLATE = Template(
    "{{ $opening }}{% for m in messages %}{% if m.role == 'user' %}"
    "{{ $before + m.content.replace($instruction, '').strip() + $after }}"
    "{% else %}{{ m.content + '\\n\\n' }}{% endif %}{% endfor %}"
).substitute(
    opening=json.dumps(TO_SOLVE),
    before=json.dumps(BEFORE_PROBLEM),
    instruction=json.dumps(MATH_INSTRUCTION),
    after=json.dumps(BEFORE_SOLUTION),
)
# A base model would go on to make up further problems after its own answer.
END_OF_SOLUTION, END_OF_VERIFICATION = "</answer>", "</final_verification>"
PLAIN_TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"


def to_solve(question: str) -> Messages:
    """Return the request to solve, for a model that keeps its own chat template."""
    return [{"role": "user", "content": f"{TO_SOLVE}{BEFORE_PROBLEM}{question}{BEFORE_SOLUTION}"}]


def to_verify(question: str, solution: str, steps: int) -> Messages:
    asked = f"{BEFORE_PROBLEM}{question}{BEFORE_SOLUTION}{solution}{BEFORE_COUNT}{steps}{BEFORE_VERIFICATION}"
    return [{"role": "user", "content": TO_VERIFY + asked}]


def step_spans(solution: str) -> list[tuple[int, int]]:
    return [found.span() for found in STEP.finditer(solution)]


def step_ends(solution: Response) -> list[int]:
    """Return the position of each step's last token among the sampled ones.

    Tokenising the text again could give others.
    """
    assert solution.tokenizer
    pieces = solution.tokenizer.pieces(solution.token_ids)
    reached = list(accumulate(map(len, pieces)))
    return [bisect_left(reached, end) for _, end in step_spans("".join(pieces))]


def solution_format(solution: str) -> float:
    if not (answer := ANSWER.search(solution)):
        return 0.0
    steps = len(step_spans(solution))
    return _score(0.8 * (not BOXED_ANSWER.fullmatch(answer[1].strip())), 0.8 * (steps == 0), 0.4 * (steps in (1, 2)))


@dataclass(frozen=True)
class Verification:
    """What a verification says, and how well it keeps to the form."""

    verdict: bool | None  # on the whole solution
    step_verdicts: list[bool]  # of the entries that end with one
    format: float

    @classmethod
    def read(cls, text: str, solution: str, steps: int) -> "Verification":
        final, block = FINAL_VERDICT.search(text), ENTRIES.search(text)
        entries = STEP.findall(block[1]) if block else []
        verdicts = [found[1].upper() == "CORRECT" for entry in entries if (found := LAST_VERDICT.search(entry))]
        form = 0.0
        if block and TWO_BLOCKS.fullmatch(text.strip()):
            miscounts = bool(entries) and len(verdicts) != steps and solution_format(solution) >= WELL_FORMED
            strays = bool(entries and STEP.sub("", block[1]).strip())
            form = _score(0.8 * (not final), 0.8 * (not entries), 0.8 * miscounts, 0.4 * strays)
        return cls(final[1].upper() == "CORRECT" if final else None, verdicts, form)


def _score(*penalties: float) -> float:
    return round(max(0.0, 1 - sum(penalties)), 9)
