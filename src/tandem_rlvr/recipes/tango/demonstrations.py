"""The demonstrations that a warm-up learns from, which are a file's own solutions or a teacher's, put in
Tango's tags.
"""

import asyncio
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.problem import Problem, require_task
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.data.reading.reader import listed, read_problems
from tandem_rlvr.data.sets import examples, training_sets
from tandem_rlvr.models.model import Model
from tandem_rlvr.recipes.tango import steps
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.training.launch.data_sampler import ungraded_samples

TEACHERS_TEMPERATURE, TEACHERS_TOP_P = 0.1, 0.5
AT_ONCE = 1000
MOST_CHARACTERS_IN_A_TOKEN = 16  # on average; a longer solution is not even split


def problems_in(source: str, drop_odd_rows: bool) -> list[Problem]:
    if source in training_sets.ON_HUB:
        source = str(training_sets.local_copy(source))
    problems = read_problems(source, drop_odd_rows=drop_odd_rows, answers_optional=True)
    require_task("math", problems, "A warm-up, whose steps end in a boxed answer,")
    return problems


def answered_by(teacher: Model, problems: Sequence[Problem], most: int, max_tokens: int) -> list[Problem]:
    """Return at most `most` of the problems, each with the teacher's solution.

    The choice does not depend on the seed.
    """
    chosen = random.Random(0).sample(problems, most) if most < len(problems) else problems
    knows_the_prompt = teacher.tokenizer.chat_template == steps.GENERATOR_TEMPLATE
    asked = [each if knows_the_prompt else replace(each, messages=steps.to_solve(each.question)) for each in chosen]
    sampling = Sampling(TEACHERS_TEMPERATURE, TEACHERS_TOP_P, max_tokens=max_tokens)
    texts = asyncio.run(ungraded_samples("demonstrations", teacher, asked, sampling))
    return [replace(problem, reference=text) for problem, text in zip(chosen, texts, strict=True)]


def demonstrations(problems: Sequence[Problem], model: Model, max_length: int) -> Iterator[dict[str, Any]]:
    """Yield each problem's demonstration: its texts, its tokens, and the prompt's length. Those left out are listed."""
    left_out: dict[str, list[str]] = defaultdict(list)
    too_long = f"being over --max-length={max_length} tokens with the prompt"
    for start in range(0, len(problems), AT_ONCE):
        solved = []
        for problem in problems[start : start + AT_ONCE]:
            if not problem.reference:
                left_out["having no solution"].append(problem.place)
            elif len(problem.reference) > MOST_CHARACTERS_IN_A_TOKEN * max_length:
                left_out[too_long].append(problem.place)
            elif solution := _in_tags(problem, problem.reference):
                solved.append((problem, solution))
            else:
                left_out[_fault(problem.reference)].append(problem.place)
        prompts = model.prompt_ids([problem.messages for problem, _ in solved]) if solved else []
        for (problem, solution), prompt in zip(solved, prompts, strict=True):
            written = model.tokenizer.encode(solution, add_special_tokens=False, split_special_tokens=True)
            if len(token_ids := [*prompt, *written, model.tokenizer.eos_token_id]) > max_length:
                left_out[too_long].append(problem.place)
            else:
                yield {"problem": problem.question, "solution": solution, "tokens": token_ids, "prompt": len(prompt)}
    faults = [f"{len(places):,} left out for {reason}: {listed(places)}." for reason, places in left_out.items()]
    if sum(map(len, left_out.values())) == len(problems):
        remedy = "A solution goes in a `solution` column, or before #### in the answer; or name a --teacher."
        raise TandemError(" ".join(["No demonstration is left.", *faults, remedy]))
    for fault in faults:
        note(fault)


def _in_tags(problem: Problem, text: str) -> str | None:
    if "<step>" in text:
        ending = steps.ANSWER.search(text)
        is_whole = ending and steps.solution_format(text) >= steps.WELL_FORMED
        return text[: ending.end()].strip() if ending and is_whole else None
    answer = problem.answer or final_answer(text)
    worked = examples.worked_steps(replace(problem, answer=answer)) if answer else None
    return steps.solution_of(worked, examples.without_dollars(answer)) if worked and answer else None


def _fault(text: str) -> str:
    if "<step>" in text:
        return "tags without whole steps and a boxed answer"
    return "a solution of one step, with a drawing, or whose result is not the answer"
