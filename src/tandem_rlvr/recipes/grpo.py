"""The control: plain GRPO (Shao et al. 2024), with the model writing alone."""

from tandem_rlvr import Cast, Problem, Row, Settings, TandemError, Trained

roles = {"policy": Trained()}


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    responses = await cast.write("policy")
    grades = await cast.grade(responses)
    return [Row(response, grade.reward) for response, grade in zip(responses, grades, strict=True)]


def check(settings: Settings) -> None:
    if settings.rollout.n < 2:
        raise TandemError(f"ROLLOUT_N={settings.rollout.n} leaves no group to compare within. Use 2 or more.")
