"""A user's recipe with three trained roles and two frozen ones."""

from tandem_rlvr import Frozen, Row, Trained

LEARNERS = ("first", "critic", "actor")
roles = dict.fromkeys(LEARNERS, Trained()) | {"junior": Frozen(), "stranger": Frozen()}


def trains(step, settings):
    return LEARNERS[(step - 1) % 3]


async def episode(problem, cast, step):
    teams = [("first", "junior"), ("first", "stranger")] if cast.trains == "first" else [(cast.trains,)]
    responses = [each for team in teams for each in await cast.write(*team)]
    scores = await cast.score("stranger", responses)
    return [Row(each, place % 2, notes={"stranger": scores[place]}) for place, each in enumerate(responses)]
