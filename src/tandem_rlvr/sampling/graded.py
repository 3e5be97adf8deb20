"""The episodes of validation and evaluation that end in one graded response."""

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.user_code import blaming
from tandem_rlvr.sampling.cast import Cast
from tandem_rlvr.sampling.recipe import Evaluation


async def plain_answer(roles: tuple[str, ...], cast: Cast) -> Response:
    """Have one role alone, or two in turns, write one response to the problem."""
    (response,) = await cast.write(*roles)
    return await _graded(response, cast)


async def own_answer(evaluation: Evaluation, cast: Cast) -> Response:
    """Play the episode of a recipe's own evaluation, and return its final response."""
    assert evaluation.episode
    with blaming(f"The evaluation {evaluation.name} failed on {cast.problem.id}"):
        response = await evaluation.episode(cast.problem, cast)
    if not isinstance(response, Response):
        raise TandemError(
            f"On {cast.problem.id}, the evaluation {evaluation.name} returned {repr(response)[:60]}, where the one "
            "Response to be graded is needed."
        )
    return await _graded(response, cast)


async def _graded(response: Response, cast: Cast) -> Response:
    """Grade the response, unless its problem has no answer, as may be so in the validation of a label-free run."""
    if cast.problem.can_be_graded:
        await cast.grade([response])
    return response
