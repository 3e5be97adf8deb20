"""How many different answers a model gives to one problem. A fall in that number is the usual sign of collapse."""

from collections.abc import Iterable

from tandem_rlvr.tasks.math.grading.extract import final_answer


def distinct_answers(texts: Iterable[str], correct: Iterable[bool]) -> int:
    """Count the different final answers among the responses to a problem.

    All right answers are one. Wrong ones are told apart by their spelling without white space, as the grader would have
    to compare every pair. A response without an answer gives none.
    """
    answers = set()
    for text, is_right in zip(texts, correct, strict=True):
        if is_right or (answer := final_answer(text)):
            answers.add(None if is_right else "".join(str(answer).split()))
    return len(answers)
