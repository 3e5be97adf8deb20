"""Tandem RLVR (Jiao, Singhal, West and Anderson, arXiv 2606.28166).

A senior and a frozen junior, at first copies of one model, write each response in turns. The team's answer is graded,
and GRPO trains the senior on its own tokens. So the senior gains only from reasoning that the junior can carry on.

    who writes token t    a(t), drawn by the schedule (core/writing/schedules.py)
    advantage             A = (r - mean r) / std r, over the n responses to a problem
    loss                  -sum w(t) min(ratio(t) A, clip(ratio(t)) A) / sum w(t), over a mini-batch's tokens
    w(t)                  1 if a(t) is the senior, else 0

Without the junior this is grpo.py. The hyper-parameters that the two share are in training/config/profiles/base.yaml.
"""

from tandem_rlvr import Cast, Frozen, Problem, Row, Settings, Trained
from tandem_rlvr.recipes import grpo

roles = {"senior": Trained(), "junior": Frozen()}
defaults = {
    "tandem.team.schedule.name": "paragraph",  # the paper's is "word"
    "tandem.team.junior_token_weight": 0.0,  # w(t) at the junior's tokens, for ablations
}


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    responses = await cast.write("senior", "junior")
    grades = await cast.grade(responses)
    junior_weight = cast.settings.junior_weight
    return [
        Row(response, grade.reward, weights=[1 if by_senior else junior_weight for by_senior in response.senior_mask])
        for response, grade in zip(responses, grades, strict=True)
    ]


def check(settings: Settings) -> None:
    grpo.check(settings)
