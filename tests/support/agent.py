"""A user's recipe with roles of its own naming, which scores, continues and asks, and evaluates as it trains."""

from tandem_rlvr import Evaluation, Frozen, Helper, Row, Trained

roles = {"actor": Trained(), "listener": Frozen(), "judge": Helper()}


async def episode(problem, cast, step):
    responses = await cast.write("actor")
    start = responses[0].token_ids[:3]
    continued = await cast.write("actor", "listener", prefix=start, role="continue")
    rows = []
    for group, some in (("solve", responses), ("continue", continued)):
        scores = {role: await cast.score(role, some) for role in ("actor", "listener")}
        for place, (response, grade) in enumerate(zip(some, await cast.grade(some), strict=True)):
            rows.append(
                Row(response, grade.reward, group, notes={role: found[place] for role, found in scores.items()})
            )
    return rows


async def with_advice(problem, cast):
    (advice,) = await cast.write("judge", max_tokens=4, role="advise")
    chat = [{"role": "user", "content": f"{problem.question} {advice.text}"}]
    return (await cast.write("actor", messages=chat, parent=advice, role="advised"))[0]


evaluations = [Evaluation("advised", with_advice), "solo"]


class Even:
    """A task that a random model sometimes solves."""

    instruction = "so:"

    def verify(self, problem, text):
        return (len(text) % 2 == 0) * problem.answer["pays"]
